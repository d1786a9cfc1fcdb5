"""Whether stated probabilities can be taken at their word."""

from dataclasses import dataclass

import numpy as np

from recall_pipeline.metrics.backtest import Backtest
from recall_pipeline.metrics.brier import brier
from recall_pipeline.metrics.figures import FEWEST_BETS, figure
from recall_pipeline.stats.estimates import Interval
from recall_pipeline.stats.periods import Period

_MOST_BINS = 10
_ROWS_A_BIN = 50


@dataclass(frozen=True)
class ProbabilityBin:
    """Rows with like probabilities: their mean probability, and how often the outcome was up or yes."""

    stated: float
    happened: Interval
    rows: int


@dataclass(frozen=True)
class Reliability:
    """`base_brier` is the score of always stating `base_rate`. `excess` is `brier` less that, so lower is better.

    With `is_the_signal` the model answered with probabilities. Otherwise they were worked out from its confidence.
    """

    brier: Interval
    base_rate: float
    base_brier: Interval
    excess: Interval
    bins: list[ProbabilityBin]
    is_the_signal: bool


def _bins(backtest: Backtest, rows: np.ndarray) -> list[ProbabilityBin]:
    """Return bins of about equally many rows, in order of probability. Equal probabilities stay together."""
    panel, stated = backtest.panel, backtest.probability[rows]
    count = int(np.clip(len(rows) // _ROWS_A_BIN, 2, _MOST_BINS))
    _, value_of_row, sizes = np.unique(stated, return_inverse=True, return_counts=True)
    numbers = ((sizes.cumsum() - sizes / 2) / len(rows) * count).astype(int)[value_of_row]
    found = []
    for number in np.flatnonzero(np.bincount(numbers) >= FEWEST_BETS):
        chosen = rows[numbers == number]
        happened = panel.timeline.dependence.share(panel.directions[chosen] > 0, chosen)
        found.append(ProbabilityBin(float(backtest.probability[chosen].mean()), happened, len(chosen)))
    return found


def reliability(backtest: Backtest, period: Period) -> Reliability | None:
    """Return the Brier score beside the base rate's, and the bins of a reliability diagram.

    The result is None if the model states too few probabilities in the period.
    """
    panel = backtest.panel
    rows = backtest.asked & panel.timeline.within(period) & (panel.directions != 0)
    stated = np.flatnonzero(rows & ~np.isnan(backtest.probability))
    if not backtest.states_probabilities or len(stated) < FEWEST_BETS:
        return None
    base_rate = float((panel.directions[rows] > 0).mean())
    own, base = brier(panel, backtest.probability, rows), brier(panel, np.full(len(panel), base_rate), rows)
    score, base_score = figure(own, 0.0), figure(base, 0.0)
    if not score or not base_score:
        return None
    is_the_signal = np.allclose(backtest.signal[stated], 2 * backtest.probability[stated] - 1, atol=1e-6)
    return Reliability(score, base_rate, base_score, (own - base).interval(), _bins(backtest, stated), is_the_signal)
