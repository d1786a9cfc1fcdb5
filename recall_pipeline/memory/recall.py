"""Direct recall: asked only for a subject and its dates, a model can beat chance only by remembering.

`recalled` has one signal a row: 0 for "unknown", and NaN where the question was not put.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from recall_pipeline.memory import thresholds
from recall_pipeline.memory.findings import RecallRate
from recall_pipeline.metrics.panel import Panel
from recall_pipeline.stats.estimates import UNKNOWN, Estimate
from recall_pipeline.stats.ranks import centred, permutation_p, quantiles, unit_scale

_YEAR = 365.25


class RecallTest(NamedTuple):
    """The p-value against no recall at all, and that of each series alone."""

    p: float
    by_series: dict[int, float]


def _calendar(days: np.ndarray) -> np.ndarray:
    """Return regressors for what anyone could know from a date: a slow trend, the time of year and the weekday."""
    numbers, count = days.view(int), len(days)
    if count < thresholds.ROWS_FOR_A_TREND or not np.ptp(numbers):
        return np.ones((count, 1))
    trend = 2 * (numbers - numbers.min()) / np.ptp(numbers) - 1
    columns = [trend**power for power in range(4 if count >= thresholds.ROWS_FOR_A_SEASON else 2)]
    if count >= thresholds.ROWS_FOR_A_SEASON and np.ptp(numbers) >= _YEAR:
        columns += [wave(2 * np.pi * n * numbers / _YEAR) for n in (1, 2) for wave in (np.sin, np.cos)]
    if count >= thresholds.ROWS_FOR_EACH_MONTH and np.ptp(numbers) >= 1.9 * _YEAR:
        columns += list(days.astype("datetime64[M]").view(int) % 12 == np.arange(1, 12)[:, None])
    if count >= thresholds.ROWS_FOR_EACH_MONTH and np.median(np.diff(np.unique(numbers))) < 5:
        columns += list(numbers % 7 == np.arange(1, 7)[:, None])
    return np.column_stack(columns).astype(float)


@dataclass(frozen=True)
class CalendarResiduals:
    """Each outcome's rank in its series, by least squares: `expected` is what the calendar explains, and `values` the
    rest. `free_share` is the share of the series' degrees of freedom that the fit leaves."""

    panel: Panel
    series: np.ndarray
    expected: np.ndarray
    values: np.ndarray
    free_share: np.ndarray

    @classmethod
    def of(cls, panel: Panel, asked: np.ndarray) -> "CalendarResiduals":
        """Return each outcome's rank, split by least squares into what its date explains and the residual.

        Only the series that have an `asked` row are fitted, each on all its rows. Other rows get 0.
        """
        series = np.where(panel.timeline.dated, panel.series(np.arange(len(panel))), -1)
        expected, values, free_share = np.zeros((3, len(panel)))
        rows = np.flatnonzero(np.isin(series, series[asked]) & panel.timeline.dated)
        rows = rows[np.argsort(series[rows], kind="stable")]
        each_series = np.split(rows, np.flatnonzero(np.diff(series[rows])) + 1)
        for own in filter(len, each_series):
            ranks, calendar = quantiles(panel.outcomes[own], np.zeros_like(own)), _calendar(panel.timeline.dates[own])
            weights, _, rank, _ = np.linalg.lstsq(calendar, ranks)
            expected[own] = calendar @ weights
            values[own], free_share[own] = ranks - expected[own], 1 - (rank - 1) / len(own)
        return cls(panel, series, expected, values, free_share)

    def pairs(self, recalled: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the ranks of the recalled and true outcomes at these positions, less what their dates explain.

        Both are centred within each series, and scaled to a mean square of 1.
        """
        groups = self.series[rows]
        expected = centred(self.expected[rows], groups)
        # The questions may not be a fair sample of the rows, so the calendar is taken out once more.
        spread = np.where(np.bincount(groups) >= thresholds.ROWS_FOR_A_TREND, np.bincount(groups, expected**2), 0)
        spread = np.where(spread > 1e-12, spread, np.inf)
        said, true = (
            unit_scale(side - expected * (np.bincount(groups, side * expected) / spread)[groups])
            for side in (quantiles(recalled[rows], groups), centred(self.values[rows], groups))
        )
        return said, true

    def correlation(self, recalled: np.ndarray, rows: np.ndarray) -> Estimate:
        """Return the partial rank correlation of recalled and true outcomes at these positions, given their dates."""
        if len(rows) < thresholds.FEWEST_ANSWERS:
            return UNKNOWN
        said, true = self.pairs(recalled, rows)
        # Fitting the calendar and each series' mean uses up some of the answers.
        free = self.free_share[rows].mean() * (1 - len(np.unique(self.series[rows])) / len(rows))
        return self.panel.timeline.dependence.cautious_mean(said * true, rows, 1 / max(free, 0.05))

    def p_of_series(self, recalled: np.ndarray, rows: np.ndarray) -> float:
        """Return the one-sided p-value that one series' recalled outcomes follow the true ones.

        Up to 30 answers get a permutation test, and more get a t-test of the partial rank correlation.
        """
        timeline = self.panel.timeline
        if len(rows) > thresholds.MOST_ANSWERS_TO_PERMUTE:
            return self.correlation(recalled, rows).p_positive
        apart: list[int] = []  # Shuffling is fair only among outcomes that don't overlap.
        for row in rows[np.argsort(timeline.steps[rows], kind="stable")].tolist():
            if not apart or timeline.steps[row] - timeline.steps[apart[-1]] >= timeline.spans[apart[-1]]:
                apart.append(row)
        return permutation_p(*self.pairs(recalled, np.array(apart))) if len(apart) >= thresholds.FEWEST_ANSWERS else 1.0


def answered(recalled: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Return the positions of the `chosen` rows whose question of recall got an answer other than "unknown"."""
    return np.flatnonzero(chosen & (np.abs(recalled) > 0))


def recall_test(residuals: CalendarResiduals, recalled: np.ndarray, chosen: np.ndarray) -> RecallTest:
    """Return the p-value that the model recalls none of the `chosen` rows' outcomes, and that of each series.

    The rank correlation is tested for all series together and for each alone, with Bonferroni's correction. Each of the
    two kinds of test gets half of the level.
    """
    rows = answered(recalled, chosen & residuals.panel.timeline.dated)
    series = residuals.series[rows]
    counts = np.bincount(series)
    tested = np.flatnonzero(counts >= thresholds.FEWEST_ANSWERS).tolist()
    alone = {key: residuals.p_of_series(recalled, rows[series == key]) for key in tested}
    if np.count_nonzero(counts) <= 1:
        return RecallTest(min(alone.values(), default=1.0), alone)
    # Every series counts, since those with many questions were picked for their answers.
    alone = {key: min(2 * np.count_nonzero(counts) * p, 1.0) for key, p in alone.items()}
    together = 2 * residuals.correlation(recalled, rows).p_positive
    return RecallTest(min(together, *alone.values(), 1.0), alone)


def recall_rate(residuals: CalendarResiduals, recalled: np.ndarray, chosen: np.ndarray) -> RecallRate | None:
    """Return the counts, hit rate and rank correlation of recall on the `chosen` rows. None if none was asked."""
    panel = residuals.panel
    chosen = chosen & panel.timeline.dated
    asked = np.count_nonzero(chosen & ~np.isnan(recalled))
    if not asked:
        return None
    rows = answered(recalled, chosen)
    hits = (
        panel.timeline.dependence.share(np.sign(recalled[rows]) == panel.directions[rows], rows) if len(rows) else None
    )
    correlation = residuals.correlation(recalled, rows)
    return RecallRate(
        rows=int(asked),
        answered=len(rows),
        subjects=len(np.unique(panel.subjects[rows])),
        hits=hits,
        correlation=correlation.interval() if correlation.freedom else None,
    )
