"""Whether a model recalls outcomes from before its declared cutoff and from after it, and until when."""

import datetime as dt
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln, logsumexp, softmax

from recall_pipeline.memory import thresholds
from recall_pipeline.memory.recall import CalendarResiduals, RecallTest, answered, recall_test
from recall_pipeline.memory.signs import MemoryTest
from recall_pipeline.metrics.panel import Panel
from recall_pipeline.stats.changepoint import DateRange
from recall_pipeline.stats.estimates import ALPHA
from recall_pipeline.stats.periods import Period


class RecallFindings(NamedTuple):
    """The tests of recall before and after the declared cutoff.

    `end` is given only where recall is shown and is seen to stop. `example_rows` has a row of each recalled subject.
    """

    tests: list[MemoryTest]
    end: DateRange | None
    example_rows: list[int]


@dataclass(frozen=True)
class Posterior:
    """The chance that each of the days on which an outcome was known is the last one remembered."""

    days: np.ndarray
    chances: np.ndarray

    @property
    def range(self) -> DateRange:
        """Return the posterior median of the last day remembered, with its 95% credible interval."""
        positions = np.searchsorted(self.chances.cumsum(), [0.5, ALPHA / 2, 1 - ALPHA / 2])
        return DateRange(*self.days[positions].tolist())

    @property
    def shows_an_end(self) -> bool:
        """Return whether recall ends before the last question: a Bayes factor above 20 against its never ending."""
        return bool(self.chances[-1] < ALPHA * self.chances[:-1].mean()) if len(self.days) > 1 else False


def _log_marginal(counts: np.ndarray) -> np.ndarray:
    """Return the Dirichlet-multinomial log likelihood of counts of the three answers, under Jeffreys' prior."""
    return (gammaln(counts + 0.5) - gammaln(0.5)).sum(-1) - gammaln(counts.sum(-1) + 1.5) + gammaln(1.5)


def _directions(recalled: np.ndarray) -> np.ndarray:
    """Return 1 for up, -1 for down and 0 for "unknown". A nearly one-sided model is read against its median."""
    given = recalled[recalled != 0]
    if len(given) and np.ptp(given) and max((given > 0).mean(), (given < 0).mean()) >= thresholds.ONE_SIDED:
        return np.where(recalled == 0, 0, np.where(recalled > np.median(given), 1, -1))
    return np.sign(recalled).astype(int)


def last_remembered(panel: Panel, recalled: np.ndarray, chosen: np.ndarray) -> Posterior | None:
    """Return the posterior of the last day that the model remembers, as a Bayesian change point with a flat prior.

    Up to that day its answers (up, down or "unknown") depend on the outcome, and after it they don't. The result is
    None if no `chosen` row was asked about.
    """
    timeline = panel.timeline
    rows = np.flatnonzero(chosen & timeline.dated & ~np.isnan(recalled))
    if not len(rows):
        return None
    days, positions = np.unique(timeline.resolved_on[rows], return_inverse=True)
    # Rows that share an outcome count as one.
    weights = 1 / np.minimum(np.bincount(positions)[positions] * timeline.overlap, timeline.dependence.cluster_size)
    counts = np.zeros((len(days), 2, 3))
    np.add.at(counts, (positions, (panel.directions[rows] > 0).astype(int), _directions(recalled[rows]) + 1), weights)
    before = counts.cumsum(0)
    earlier = [np.zeros_like(before)]
    earlier += [before[(np.arange(len(days)) * share).astype(int)] for share in thresholds.RATE_CHANGES]
    remembering = logsumexp([(_log_marginal(old) + _log_marginal(before - old)).sum(1) for old in earlier], 0)
    chances = softmax(remembering + _log_marginal((before[-1] - before).sum(1)))
    return Posterior(days, chances)


def _late_recall_test(residuals: CalendarResiduals, recalled: np.ndarray, cutoff: dt.date) -> RecallTest:
    """Return the clearest test of recall among ever shorter windows after the cutoff, with Bonferroni's correction."""
    timeline = residuals.panel.timeline
    days = np.sort(timeline.resolved_on[answered(recalled, timeline.clean(cutoff) & timeline.dated)])
    sizes = [len(days) // 2**halvings for halvings in range(thresholds.LATE_WINDOWS)]
    windows = [Period(cutoff, days[size - 1].item()) for size in sizes if size >= thresholds.FEWEST_ANSWERS]
    tests = [recall_test(residuals, recalled, timeline.within(window)) for window in windows]
    if not tests:
        return RecallTest(1.0, {})
    clearest = min(tests, key=lambda test: test.p)
    return RecallTest(clearest.p * len(tests), clearest.by_series)


def _rows_to_date_by(residuals: CalendarResiduals, recalled_series: list[int]) -> np.ndarray:
    """Return a mask of the recalled subjects' rows, since the others would blur the date. With none, all rows."""
    return np.isin(residuals.series, recalled_series) if recalled_series else residuals.panel.timeline.dated


def examine_recall(residuals: CalendarResiduals, recalled: np.ndarray, declared: dt.date) -> RecallFindings:
    """Return the tests that the model recalls outcomes before `declared` and after it, and the day its recall ends."""
    panel, timeline = residuals.panel, residuals.panel.timeline
    early = recall_test(residuals, recalled, timeline.exposed(declared))
    late = _late_recall_test(residuals, recalled, declared)
    if min(early.p, late.p) >= thresholds.MOVE_ALPHA:
        return RecallFindings([], None, [])

    series = sorted({key for test in (early, late) for key, p in test.by_series.items() if p < thresholds.SIGN_ALPHA})
    rows = _rows_to_date_by(residuals, series)
    overall = last_remembered(panel, recalled, rows)
    assert overall
    # Dated on the later rows alone, so that a larger change before the cutoff can't hide what is recalled after it.
    later = last_remembered(panel, recalled, rows & timeline.clean(declared)) or overall
    # Recall of a row that was asked before the cutoff and resolved after it says nothing of the clean rows.
    reaches_a_clean_row = timeline.within(Period(declared, overall.range.lo)).any()
    tests = [
        MemoryTest("recall", early.p, "proof", overall.range if reaches_a_clean_row else None),
        MemoryTest(
            "late-recall", late.p, "proof" if late.p < thresholds.LATE_RECALL_ALPHA else "precaution", later.range
        ),
    ]
    if not any(each.is_sign for each in tests):
        return RecallFindings(tests, None, [])
    examples = [int((residuals.series == key).argmax()) for key in series if key]
    return RecallFindings(tests, overall.range if overall.shows_an_end else None, examples)
