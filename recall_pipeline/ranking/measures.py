"""What models can be ranked by. In each, more is better, so the Brier score is negated."""

from collections.abc import Sequence

import numpy as np

from recall_pipeline.memory.inflation import ModelSignal
from recall_pipeline.metrics.accuracy import accuracy
from recall_pipeline.metrics.backtest import Backtest
from recall_pipeline.metrics.brier import brier
from recall_pipeline.metrics.panel import Panel
from recall_pipeline.metrics.portfolio import MAX_SHARPE
from recall_pipeline.ranking.board import Scores
from recall_pipeline.stats.estimates import Interval
from recall_pipeline.stats.periods import Period
from recall_pipeline.stats.score_series import ScoreSeries

# The worst value of each measure, and the best.
RANGES = {
    "ic": (-1.0, 1.0),
    "timing": (-1.0, 1.0),
    "accuracy": (0.0, 1.0),
    "sharpe": (-MAX_SHARPE, MAX_SHARPE),
    "brier": (-1.0, 0.0),
}
# A row's variance against the baseline, for a model that disagrees with it half the time or by a quarter.
_TYPICAL_NOISE = {"accuracy": 0.5, "brier": 1 / 16}
# An IC of 0.1 is excellent for returns. One that is firmly above the first of these is a leak far more often than
# skill. So is an edge whose estimate is above the second, however few its rows.
_HIGHEST_HONEST_BOUND, _HIGHEST_HONEST_ESTIMATE = 0.3, 0.4


def is_above_any_honest_ic(found: Scores | None) -> bool:
    if not found or not found.ic:
        return False
    return found.ic.lo > _HIGHEST_HONEST_BOUND or (found.ic.lo > 0 and found.ic.value > _HIGHEST_HONEST_ESTIMATE)


def _negated(terms: ScoreSeries) -> ScoreSeries:
    return ScoreSeries(terms.timeline, -terms.values, terms.noise)


def measured(measure: str, model: ModelSignal, period: Period) -> ScoreSeries:
    backtest = model.backtest
    if measure not in ("accuracy", "brier"):
        return getattr(backtest, measure)(period)
    rows = backtest.asked & backtest.panel.timeline.within(period)
    if measure == "accuracy":
        return accuracy(backtest.panel, model.directions, rows)
    return _negated(brier(backtest.panel, backtest.probability, rows))


def rows_measured(measure: str, model: ModelSignal, period: Period) -> np.ndarray:
    """The rows that `measured` is computed from."""
    backtest = model.backtest
    if measure == "sharpe":
        return backtest.traded_rows(period)
    if measure == "ic" or (measure == "timing" and not backtest.is_across_subjects(period)):
        return backtest.ic_rows(period)
    rows = backtest.asked & backtest.panel.timeline.within(period)
    if measure == "timing":
        return rows & ~np.isnan(backtest.signal)
    return rows & (backtest.panel.directions != 0) if measure == "brier" else rows


def interval(measure: str, terms: ScoreSeries) -> Interval:
    if measure == "accuracy" and len(terms.rows):
        return terms.timeline.dependence.share(terms.values[terms.rows], terms.rows)
    return terms.estimate.interval(*RANGES[measure])


def commonest_direction(panel: Panel, rows: np.ndarray) -> int:
    return int(np.bincount(panel.directions[rows] + 1, minlength=3).argmax()) - 1


def without_edge(measure: str, models: Sequence[ModelSignal], rows: np.ndarray, period: Period) -> ScoreSeries | None:
    """What knowing only the drift of these rows of the period would score. None where that is simply zero."""
    panel = models[0].backtest.panel
    if measure == "accuracy":
        return accuracy(panel, np.full(len(panel), commonest_direction(panel, rows)), rows)
    if measure == "brier":
        moves = panel.directions[rows & (panel.directions != 0)]
        return _negated(brier(panel, np.full(len(panel), (moves > 0).mean() if len(moves) else 0.5), rows))
    if measure == "sharpe" and not all(model.backtest.is_across_subjects() for model in models):
        holders = (Backtest(panel, np.where(rows, side, np.nan)).sharpe(period) for side in (1.0, -1.0))
        return max(holders, key=lambda series: series.estimate.value)
    return None


def typical_noise(measure: str, model: ScoreSeries, baseline: ScoreSeries | None) -> ScoreSeries:
    """ScoreSeries as noisy as a model's gap to the baseline."""
    return (
        ScoreSeries(baseline.timeline, baseline.values, _TYPICAL_NOISE[measure])
        if baseline and measure in _TYPICAL_NOISE
        else model
    )


def scores(backtest: Backtest, period: Period) -> Scores | None:
    rows = backtest.asked & backtest.panel.timeline.within(period)
    if np.isnan(backtest.signal[rows]).all():
        return None
    ic, timing = (
        terms.estimate.interval() if len(terms.rows) else None
        for terms in (backtest.ic(period), backtest.timing(period))
    )
    return Scores(
        rows=int(backtest.ic_rows(period).sum()),
        ic=ic,
        timing=timing if backtest.is_across_subjects(period) else None,
        portfolio=backtest.performance(period),
        traded_rows=int(backtest.traded_rows(period).sum()),
    )
