"""The measures that models can be ranked by. In each, more is better, so the Brier score is negated."""

from abc import ABC, abstractmethod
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

# An IC of 0.1 is excellent for returns. One that is firmly above the first of these is a leak far more often than
# skill. So is an edge whose estimate is above the second, however few its rows.
_HIGHEST_HONEST_BOUND, _HIGHEST_HONEST_ESTIMATE = 0.3, 0.4


class Measure(ABC):
    """One way to score a model. `name` is its value of the setting `rank_by`, and it lies from `worst` to `best`."""

    name: str
    worst, best = -1.0, 1.0
    needs_probabilities = False
    # One row's variance against the baseline, for a typical model. None where a model's own terms show that.
    typical_variance: float | None = None

    @abstractmethod
    def series(self, model: ModelSignal, period: Period) -> ScoreSeries:
        """Return the terms whose mean is the model's score in the period."""

    def rows(self, model: ModelSignal, period: Period) -> np.ndarray:
        """Return a mask of the rows that `series` is computed from."""
        return _asked_in(model.backtest, period)

    def interval(self, series: ScoreSeries) -> Interval:
        """Return the series' mean with its 95% interval, by Student's t."""
        return series.estimate.interval(self.worst, self.best)

    def as_reported(self, score: Interval) -> Interval:
        """Return a score with the sign that people know the measure by."""
        return score

    def baseline(self, models: Sequence[ModelSignal], rows: np.ndarray, period: Period) -> ScoreSeries | None:
        """Return the score of a forecast that knows only these rows' base rate or drift. None if that is zero."""
        return None


class _Ic(Measure):
    name = "ic"

    def series(self, model: ModelSignal, period: Period) -> ScoreSeries:
        return model.backtest.ic(period)

    def rows(self, model: ModelSignal, period: Period) -> np.ndarray:
        return model.backtest.ic_rows(period)


class _Timing(Measure):
    name = "timing"

    def series(self, model: ModelSignal, period: Period) -> ScoreSeries:
        return model.backtest.timing(period)

    def rows(self, model: ModelSignal, period: Period) -> np.ndarray:
        backtest = model.backtest
        if not backtest.is_across_subjects(period):
            return backtest.ic_rows(period)
        return _asked_in(backtest, period) & ~np.isnan(backtest.signal)


class _Sharpe(Measure):
    name = "sharpe"
    worst, best = -MAX_SHARPE, MAX_SHARPE

    def series(self, model: ModelSignal, period: Period) -> ScoreSeries:
        return model.backtest.sharpe(period)

    def rows(self, model: ModelSignal, period: Period) -> np.ndarray:
        return model.backtest.traded_rows(period)

    def baseline(self, models: Sequence[ModelSignal], rows: np.ndarray, period: Period) -> ScoreSeries | None:
        """Return the better Sharpe ratio of always long and always short. None for long-short portfolios."""
        if all(model.backtest.is_across_subjects() for model in models):
            return None
        panel = models[0].backtest.panel
        holders = (Backtest(panel, np.where(rows, side, np.nan)).sharpe(period) for side in (1.0, -1.0))
        return max(holders, key=lambda series: series.estimate.value)


class _Accuracy(Measure):
    name = "accuracy"
    worst, best = 0.0, 1.0
    typical_variance = 0.5  # It disagrees with the baseline half the time.

    def series(self, model: ModelSignal, period: Period) -> ScoreSeries:
        return accuracy(model.backtest.panel, model.directions, self.rows(model, period))

    def interval(self, series: ScoreSeries) -> Interval:
        """Return the share of right answers, with Wilson's 95% interval."""
        if not len(series.rows):
            return super().interval(series)
        return series.timeline.dependence.share(series.values[series.rows], series.rows)

    def baseline(self, models: Sequence[ModelSignal], rows: np.ndarray, period: Period) -> ScoreSeries:
        """Return the accuracy of always giving these rows' commonest direction."""
        panel = models[0].backtest.panel
        return accuracy(panel, np.full(len(panel), commonest_direction(panel, rows)), rows)


class _Brier(Measure):
    name = "brier"
    worst, best = -1.0, 0.0
    needs_probabilities = True
    typical_variance = 1 / 16  # Its probabilities differ from the base rate by a quarter.

    def series(self, model: ModelSignal, period: Period) -> ScoreSeries:
        backtest = model.backtest
        return _negated(brier(backtest.panel, backtest.probability, _asked_in(backtest, period)))

    def rows(self, model: ModelSignal, period: Period) -> np.ndarray:
        return _asked_in(model.backtest, period) & (model.backtest.panel.directions != 0)

    def as_reported(self, score: Interval) -> Interval:
        return Interval(-score.value, -score.hi, -score.lo)

    def baseline(self, models: Sequence[ModelSignal], rows: np.ndarray, period: Period) -> ScoreSeries:
        """Return the negated Brier score of always stating these rows' base rate."""
        panel = models[0].backtest.panel
        moves = panel.directions[rows & (panel.directions != 0)]
        base_rate = (moves > 0).mean() if len(moves) else 0.5
        return _negated(brier(panel, np.full(len(panel), base_rate), rows))


IC, TIMING, SHARPE, ACCURACY, BRIER = _Ic(), _Timing(), _Sharpe(), _Accuracy(), _Brier()
MEASURES = {measure.name: measure for measure in (IC, TIMING, SHARPE, ACCURACY, BRIER)}


def _asked_in(backtest: Backtest, period: Period) -> np.ndarray:
    return backtest.asked & backtest.panel.timeline.within(period)


def _negated(terms: ScoreSeries) -> ScoreSeries:
    return ScoreSeries(terms.timeline, -terms.values, terms.noise)


def commonest_direction(panel: Panel, rows: np.ndarray) -> int:
    """Return the outcome that these rows have most often: 1 for up, 0 for flat or -1 for down."""
    return int(np.bincount(panel.directions[rows] + 1, minlength=3).argmax()) - 1


def is_above_any_honest_ic(found: Scores | None) -> bool:
    """Return whether the IC is so high that a leak is a likelier cause than skill."""
    if not found or not found.ic:
        return False
    return found.ic.lo > _HIGHEST_HONEST_BOUND or (found.ic.lo > 0 and found.ic.value > _HIGHEST_HONEST_ESTIMATE)


def scores(backtest: Backtest, period: Period) -> Scores | None:
    """Return a signal's IC, timing IC and portfolio figures in the period. None if it has no answer there."""
    rows = _asked_in(backtest, period)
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
