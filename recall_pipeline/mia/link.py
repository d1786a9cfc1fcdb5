"""The link between a row looking memorised and the model being right on it."""

import datetime as dt
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from recall_pipeline.metrics.panel import Panel
from recall_pipeline.mia.trust_result import Link
from recall_pipeline.stats.estimates import ALPHA, UNKNOWN, Estimate
from recall_pipeline.stats.ranks import centred, quantiles, unit_scale

# One honest model's greatest chance of showing the link, and of doing better on familiar rows than on clean ones.
LINK_ALPHA, FAMILIAR_ALPHA = 0.005, 0.0025
MIN_ROWS = 20
_PERIODS, _ROWS_PER_PERIOD = 8, 25


@dataclass(frozen=True)
class Evaluated:
    """The study's rows as one model answered them: their features' z-`scores`, p_memorized as `p`, and its `signal`.

    The rows between `seen_until` and `cutoff` are a margin of safety, and count as neither exposed nor clean.
    """

    panel: Panel
    cutoff: dt.date
    scores: np.ndarray
    p: np.ndarray
    signal: np.ndarray
    forecaster_signal: np.ndarray
    seen_until: dt.date | None = None

    @property
    def sides(self) -> tuple[np.ndarray, np.ndarray]:
        """Return a mask of the exposed rows and one of the clean rows."""
        return self.panel.timeline.exposed(self.seen_until or self.cutoff), self.panel.timeline.clean(self.cutoff)


class Agreement(NamedTuple):
    """How well the signal's rank agrees with the true direction, as a correlation.

    `rise` is its slope on the rank of p_memorized. `familiar` is its mean on the half of the rows that look most
    memorised, and `overall` its mean on all.
    """

    rise: Estimate
    familiar: Estimate
    overall: Estimate


def link(panel: Panel, scores: np.ndarray, signal: np.ndarray, chosen: np.ndarray) -> Agreement:
    """Return how the signal's agreement with the outcome depends on `scores`, on the `chosen` rows.

    The slope comes from regressing each row's agreement on the rank of its score among rows of nearby dates.
    """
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


def link_test(rows: Evaluated) -> tuple[Estimate, Estimate, Link, str | None]:
    """Return the test that the model is right more often on rows that look memorised, which have a high `rows.p`.

    The results are the slope of being right on that score among exposed rows, the same among clean rows, a grade, and
    why that is no proof of memory, or None if it is. Every test is one-sided. The grades are:

    - "shown": the exposed slope is significant and above the clean one, and the most familiar exposed rows are right
      more often than chance.
    - "likely": the exposed slope is above 0, and the most familiar exposed rows beat the clean rows as a whole.
    - "faint": only the exposed slope is above 0.
    - "none": it is not, or a forecaster with no memory has much the same slope.
    """
    panel = rows.panel
    exposed, clean = rows.sides
    before, after = (link(panel, rows.p, rows.signal, side) for side in (exposed, clean))
    rise = before.rise
    if not (rise.freedom and after.rise.freedom):
        reason = "Too few exposed or clean rows to tell whether a high score goes with being right."
        return rise, after.rise, "none", reason
    if rise.p_positive < ALPHA:
        easy = link(panel, rows.p, rows.forecaster_signal, exposed).rise
        if easy.p_positive < ALPHA and (rise - easy).p_positive >= ALPHA:
            reason = "Its high scores mark rows that are easy: a forecaster with no memory gets them right too."
            return rise, after.rise, "none", reason
    if max(rise.p_positive, before.familiar.p_positive) < LINK_ALPHA and (rise - after.rise).p_positive < ALPHA:
        return rise, after.rise, "shown", None
    strength: Link = "none"
    if rise.interval().lo > 0:
        strength = "likely" if (before.familiar - after.overall).p_positive < FAMILIAR_ALPHA else "faint"
    reason = (
        "It tells old rows from new ones, but a high score is not firmly shown to go with being right, "
        "so this may be drift in the text and not memory."
    )
    return rise, after.rise, strength, reason
