"""The cutoff that a model is ranked by, from the tests that can date its memory."""

import datetime as dt
from dataclasses import replace

import numpy as np

from recall_pipeline.memory import thresholds
from recall_pipeline.memory.falls import late_fall, never_falls
from recall_pipeline.memory.findings import EffectiveCutoff
from recall_pipeline.memory.recall import CalendarResiduals, recall_rate
from recall_pipeline.memory.recall_signs import RecallFindings, examine_recall
from recall_pipeline.memory.signs import latest_end, signs_of
from recall_pipeline.metrics.backtest import Backtest
from recall_pipeline.stats.timeline import Timeline


def _is_untested(
    timeline: Timeline, recalled: np.ndarray, recall: RecallFindings, declared: dt.date, released: dt.date
) -> bool:
    """Return whether rows lie between the two dates, with too few answers of recall to show them to be unknown."""
    rows = timeline.clean(declared) & ~timeline.clean(released)
    # "Unknown" tells something only from a model that does recall the earlier rows.
    is_informative = ~np.isnan(recalled) if signs_of(recall.tests) else np.abs(recalled) > 0
    return bool(rows.any() and np.count_nonzero(rows & is_informative) < thresholds.FEWEST_ANSWERS)


def find_cutoff(
    model: Backtest, recalled: np.ndarray, forecaster: Backtest, declared: dt.date, released: dt.date | None = None
) -> EffectiveCutoff:
    """Return the cutoff to rank a model by: `declared`, or a later day if the tests find memory after it.

    The tests are of direct recall, of a step down in its edge that `forecaster` doesn't share, and of an edge that
    stays impossibly high. `recalled` has its answer to each row's question of recall: 0 for "unknown", and NaN where
    none was put.

    `released` is given where `declared` is only its maker's word, which often covers pretraining alone. It becomes the
    cutoff if recall of the rows before it wasn't tested.
    """
    timeline = model.panel.timeline
    residuals = CalendarResiduals.of(model.panel, ~np.isnan(recalled))
    recall = examine_recall(residuals, recalled, declared)
    fall = late_fall(model, forecaster, declared, latest_end(declared, recall.tests))
    tests = [*recall.tests, fall]
    knows_all = never_falls(model, latest_end(declared, tests)) if signs_of(tests) else None
    if knows_all:
        tests.append(knows_all)

    cutoff, signs = latest_end(declared, tests), [each for each in tests if each.is_sign]
    if released and not _is_untested(timeline, recalled, recall, declared, released):
        released = None
    untested_until = released if released and released > cutoff else None
    cutoff = untested_until or cutoff
    rests_on_a_step = fall.end is not None and not knows_all and latest_end(declared, recall.tests) == declared
    return EffectiveCutoff(
        declared=declared,
        cutoff=cutoff,
        signs=signs_of(tests),
        end=None if knows_all else recall.end,
        recall_exposed=recall_rate(residuals, recalled, timeline.exposed(cutoff)),
        recall_clean=recall_rate(residuals, recalled, timeline.clean(cutoff)),
        recalled_rows=recall.example_rows,
        falls_at=fall.end if fall.is_sign else None,
        # The calibrator takes only these rows as seen, so that the margin isn't labelled as memorised.
        seen_until=max([declared, *(each.end.lo for each in signs if each.end)]),
        untested_until=untested_until,
        step=fall.end if rests_on_a_step else None,
        without_step=(released or declared) if rests_on_a_step else None,
    )


def with_live_answers(cutoff: EffectiveCutoff, model: Backtest, live: np.ndarray) -> EffectiveCutoff:
    """Return the cutoff as the `live` answers limit it, since an answer that precedes its outcome can't be memory.

    A fall that lies clearly among them moves nothing and is no sign. Any other move stops the day before they begin.
    """
    return _before_the_live_record(_without_a_live_fall(cutoff, model, live), model, live)


def _is_mostly_live(model: Backtest, live: np.ndarray, until: dt.date) -> bool:
    """Return whether nearly all its answers are live, from the first live one up to this day."""
    timeline = model.panel.timeline
    rows = model.asked & (timeline.earliest >= timeline.earliest[live].min())
    rows &= timeline.earliest <= np.datetime64(until)
    return bool(rows.any() and live[rows].mean() >= thresholds.MOSTLY_LIVE)


def _before_the_live_record(cutoff: EffectiveCutoff, model: Backtest, live: np.ndarray) -> EffectiveCutoff:
    eve = model.panel.timeline.earliest[live].min().item() - dt.timedelta(days=1)
    latest = max(eve, cutoff.untested_until or cutoff.declared)
    if cutoff.cutoff <= latest or not _is_mostly_live(model, live, cutoff.cutoff):
        return cutoff
    return replace(cutoff, cutoff=latest, seen_until=min(cutoff.seen_until or latest, latest))


def _without_a_live_fall(cutoff: EffectiveCutoff, model: Backtest, live: np.ndarray) -> EffectiveCutoff:
    first = model.panel.timeline.earliest[live].min()
    if cutoff.step is None or cutoff.without_step is None or cutoff.step.lo <= first.item():
        return cutoff
    if not _is_mostly_live(model, live, cutoff.step.date):
        return cutoff
    return replace(
        cutoff,
        cutoff=cutoff.without_step,
        signs=[sign for sign in cutoff.signs if sign != "late-fall"],
        falls_at=None,
        untested_until=cutoff.without_step if cutoff.without_step > cutoff.declared else None,
    )
