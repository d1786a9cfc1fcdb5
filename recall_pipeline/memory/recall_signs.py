"""Whether a model recalls outcomes from before its declared cutoff and from after it, and until when."""

import datetime as dt
from typing import NamedTuple

import numpy as np

from recall_pipeline.memory import thresholds
from recall_pipeline.memory.end import last_remembered
from recall_pipeline.memory.recall import CalendarResiduals, RecallTest, answered, recall_test
from recall_pipeline.memory.signs import MemoryTest
from recall_pipeline.stats.changepoint import DateRange
from recall_pipeline.stats.periods import Period


class RecallFindings(NamedTuple):
    """`end` is given only where recall is shown and is seen to stop. `example_rows` has one of each such subject."""

    tests: list[MemoryTest]
    end: DateRange | None
    example_rows: list[int]


def _late_recall_test(residuals: CalendarResiduals, recalled: np.ndarray, cutoff: dt.date) -> RecallTest:
    """The clearest of the tests of ever shorter windows after the cutoff, with Bonferroni's correction."""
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
    """The subjects that it doesn't remember would only blur the date."""
    return np.isin(residuals.series, recalled_series) if recalled_series else residuals.panel.timeline.dated


def examine_recall(residuals: CalendarResiduals, recalled: np.ndarray, declared: dt.date) -> RecallFindings:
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
