"""Two models, on the rows that are clean for both and that both answered."""

import math
from dataclasses import dataclass, replace

import numpy as np

from recall_pipeline.memory.inflation import ModelSignal
from recall_pipeline.ranking.measures import Measure
from recall_pipeline.stats.estimates import ALPHA, Estimate
from recall_pipeline.stats.periods import Period
from recall_pipeline.stats.score_series import ScoreSeries

POWER = 0.8
# Nobody can wait longer for more dates, and a gap that needs so many is too near zero for their number to be known.
_LONGEST_WAIT_IN_YEARS = 10
_DAYS_A_YEAR = 365.25


@dataclass(frozen=True)
class PairedTest:
    """`gap` is the first model's measure less the second's, on `rows` rows from `dates` dates that span `years`."""

    gap: Estimate
    rows: int
    dates: int
    years: float

    def reversed(self) -> "PairedTest":
        """Return the same test with the two models swapped, which negates the gap."""
        return replace(self, gap=replace(self.gap, value=-self.gap.value))


def smallest_detectable(noise: Estimate, tail: float) -> float:
    """Return the minimum detectable effect: the true value that a one-sided t-test shows with a power of 80%.

    `noise` gives the estimate's variance and degrees of freedom, and `tail` is the test's level.
    """
    if not noise.freedom:
        return math.inf
    return (noise.quantile(tail) + noise.quantile(1 - POWER)) * math.sqrt(noise.variance)


def detectable_ic(rows: int, models: int) -> float:
    """Return the true IC that so many independent rows show with a power of 80%, corrected for so many models."""
    return smallest_detectable(Estimate(0.0, 1 / rows, rows - 1), ALPHA / 2 / models)


def more_dates_to_decide(test: PairedTest, tail: float) -> int | None:
    """Return how many more shared dates would show the two models' gap with a power of 80%, if it is real.

    The variance is taken to fall as one over the dates. `tail` is the test's level. The result is None if there is no
    gap, or if the dates would take over ten years to come at the pace of those so far.
    """
    if abs(test.gap.value) < 1e-9:
        return None
    needed = test.dates * (smallest_detectable(test.gap, tail) / test.gap.value) ** 2
    more = max(math.ceil(needed) - test.dates, 1)
    return more if more / test.dates * test.years <= _LONGEST_WAIT_IN_YEARS else None


def _on_rows(measure: Measure, model: ModelSignal, period: Period, own: np.ndarray, rows: np.ndarray) -> ScoreSeries:
    """Return the model's score on `rows`. Ranks and weights are worked out again, unless those are all its `own`."""
    if not np.array_equal(own, rows):
        model = ModelSignal(model.id, model.backtest.restricted_to(rows), model.directions)
    return measure.series(model, period)


def paired_test(measure: Measure, first: ModelSignal, second: ModelSignal, period: Period) -> PairedTest | None:
    """Return the first model's score less the second's, paired on the period's rows that both are scored on.

    The result is None if those rows are too few for a test.
    """
    first_rows, second_rows = measure.rows(first, period), measure.rows(second, period)
    shared = first_rows & second_rows
    if not shared.any():
        return None
    gap = _on_rows(measure, first, period, first_rows, shared) - _on_rows(measure, second, period, second_rows, shared)
    if not gap.freedom:
        return None
    timeline = first.backtest.panel.timeline
    dates, days = timeline.count_dates(shared), timeline.dates[shared & timeline.dated].view(int)
    # Dates come at most once a day, which is the pace that undated rows are given.
    years = max(np.ptp(days) if len(days) else 0, dates) / _DAYS_A_YEAR
    return PairedTest(gap, int(shared.sum()), dates, float(years))
