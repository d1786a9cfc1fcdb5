"""The link between a row looking memorised and the model being right on it."""

from typing import NamedTuple

import numpy as np

from recall_pipeline.metrics.panel import Panel
from recall_pipeline.stats.estimates import UNKNOWN, Estimate
from recall_pipeline.stats.ranks import centred, quantiles, unit_scale

MIN_ROWS = 20
_PERIODS, _ROWS_PER_PERIOD = 8, 25


class Agreement(NamedTuple):
    """Of the signal with the direction: how it rises with a row's score, on the higher half, and on all rows."""

    rise: Estimate
    familiar: Estimate
    overall: Estimate


def link(panel: Panel, scores: np.ndarray, signal: np.ndarray, chosen: np.ndarray) -> Agreement:
    """On the chosen rows. `rise` is the regression slope of agreement on the rank of the score."""
    rows = np.flatnonzero(chosen & ~np.isnan(scores + signal))
    if len(rows) < MIN_ROWS:
        return Agreement(UNKNOWN, UNKNOWN, UNKNOWN)
    # Scores drift with time and so may difficulty, so a row is compared only with rows near it.
    periods = min(max(len(rows) // _ROWS_PER_PERIOD, 1), _PERIODS)
    blocks, series = panel.timeline.dependence.blocks(rows), panel.series(rows)
    familiar = unit_scale(quantiles(scores[rows], blocks * periods // (blocks.max() + 1)))
    said = unit_scale(quantiles(signal[rows], series))
    agreement = said * unit_scale(centred(panel.directions[rows].astype(float), series))
    spread = max(float(agreement.var()), 1 - agreement.mean() ** 2)
    return Agreement(
        panel.timeline.dependence.cautious_mean(familiar * (agreement - agreement.mean()), rows, spread),
        panel.timeline.dependence.cautious_mean(agreement[familiar > 0], rows[familiar > 0], 1.0),
        panel.timeline.dependence.cautious_mean(agreement, rows, 1.0),
    )
