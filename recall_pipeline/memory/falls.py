"""Falls in a model's edge, and whether a control that can't remember accounts for them."""

import datetime as dt
from collections.abc import Callable, Sequence

import numpy as np

from recall_pipeline.memory import thresholds
from recall_pipeline.memory.signs import Kind, MemoryTest
from recall_pipeline.metrics.backtest import Backtest
from recall_pipeline.stats.changepoint import ChangePoint, DateRange, step_down
from recall_pipeline.stats.estimates import ALPHA, Estimate
from recall_pipeline.stats.periods import ALWAYS, Period
from recall_pipeline.stats.score_series import ScoreSeries

EdgeMeasure = Callable[[Backtest, Period], ScoreSeries]


def measures_of_edge(backtest: Backtest) -> list[EdgeMeasure]:
    """Return the measures in which to seek a fall: the IC, and where they apply, timing and the Brier skill score.

    A model may remember which subject did best, which way they all went, or only how sure it can be.
    """
    measures: list[EdgeMeasure] = [Backtest.ic]
    if backtest.is_across_subjects():
        measures.append(Backtest.timing)
    if backtest.states_probabilities:
        measures.append(Backtest.brier_skill)
    return measures


def fall(
    measure: EdgeMeasure, model: Backtest, before: Period, after: Period, control: Backtest | None = None
) -> Estimate:
    """Return the measure `before` less the measure `after`. With a control, the difference in differences."""
    if control is None:
        return measure(model, before).estimate - measure(model, after).estimate
    early, late = (measure(model, period) - measure(control, period) for period in (before, after))
    return early - late


def has_skill(measure: EdgeMeasure, backtest: Backtest, period: Period) -> bool:
    """Return whether the measure is above 0 in the period, by a one-sided t-test at 5%."""
    return measure(backtest, period).estimate.p_positive < ALPHA


def accounts_for(effect: Estimate, in_control: Estimate, excess: Estimate) -> bool:
    """Return whether a control explains a model's `effect`. `excess` is that effect less the one `in_control`.

    The control's effect must be significant or at least half as large, and the excess must not be significant. The
    first condition keeps a control that only adds noise from explaining anything.
    """
    shows_half = in_control.freedom > 0 and in_control.value >= effect.value / 2
    return (in_control.p_positive < ALPHA or shows_half) and excess.p_positive >= ALPHA


def is_explained(measure: EdgeMeasure, model: Backtest, before: Period, after: Period, control: Backtest) -> bool:
    """Return whether the control has skill `before`, and falls about as much as the model does `after`."""
    if measure is Backtest.brier_skill and not control.states_probabilities:
        measure = Backtest.ic
    return has_skill(measure, control, before) and accounts_for(
        fall(measure, model, before, after),
        fall(measure, control, before, after),
        fall(measure, model, before, after, control),
    )


def fall_at(model: Backtest, cutoff: dt.date, controls: Sequence[Backtest]) -> MemoryTest:
    """Return the test for a fall in the model's edge at the cutoff, which no control explains.

    Its p-value is the smallest among the measures of edge, with Bonferroni's correction, or 1 if none is significant.
    """
    before, after, measures = Period(until=cutoff), Period(cutoff), measures_of_edge(model)
    clearest = 1.0
    for measure in measures:
        p = fall(measure, model, before, after).p_positive * len(measures)
        if p >= thresholds.SIGN_ALPHA or not has_skill(measure, model, before):
            continue
        if not any(is_explained(measure, model, before, after, control) for control in controls):
            clearest = min(clearest, p)
    return MemoryTest("fall", clearest, "doubt")


def _periods_to_search(model: Backtest, cutoff: dt.date) -> list[Period]:
    """Return the clean period, and the whole history too, whose earlier level helps to show a short leak."""
    return [Period(cutoff), ALWAYS] if model.panel.timeline.exposed(cutoff).any() else [Period(cutoff)]


def _has_fallen_already(model: Backtest, cutoff: dt.date, day: dt.date) -> bool:
    """Return whether the IC from the cutoff to this day is clearly below that of the exposed rows.

    The search of the whole history takes both to be at one level. Where they aren't, it would credit a lucky stretch
    after a true cutoff with the memory before it.
    """
    return fall(Backtest.ic, model, Period(until=cutoff), Period(cutoff, day)).p_positive < thresholds.FALLEN_ALPHA


def late_fall(model: Backtest, forecaster: Backtest, declared: dt.date, cutoff: dt.date) -> MemoryTest:
    """Return the change-point test for a fall in the edge after `cutoff`, which the forecaster doesn't share.

    Its `end` is the last day before the clearest such fall. No other model is a control, since it may share the leak.
    """
    measures, found = measures_of_edge(model), []
    for period in _periods_to_search(model, cutoff):
        for measure in measures:
            step = step_down(measure(model, period), cutoff)
            if step is None or step.p * len(measures) >= thresholds.MOVE_ALPHA:
                continue
            before, after = Period(period.after, step.last.date), Period(step.last.date)
            if period == ALWAYS and _has_fallen_already(model, cutoff, step.last.date):
                continue
            if not is_explained(measure, model, before, after, forecaster):
                found.append(step)
    if not found:
        return MemoryTest("late-fall", 1.0, "doubt")
    step = min(found, key=lambda each: each.p)
    # A cheat whose cutoff is true may be lucky for a while after it, which is worth a move but no accusation.
    may_be_luck = step.p_earlier >= thresholds.SIGN_ALPHA
    kind: Kind = "precaution" if may_be_luck or _is_an_old_model(model, declared, step) else "doubt"
    return MemoryTest("late-fall", step.p * len(measures), kind, step.last)


def _is_an_old_model(model: Backtest, declared: dt.date, step: ChangePoint) -> bool:
    """Return whether it is older than every row, with believable skill on both sides of a much later step."""
    return (
        not model.asked[model.panel.timeline.exposed(declared)].any()
        and step.last.lo > declared + thresholds.CLEARLY_OLDER
        and has_skill(Backtest.ic, model, Period(step.last.date))
        and not is_too_good(model, Period(until=step.last.date))
    )


def is_too_good(model: Backtest, period: Period) -> bool:
    """Return whether the IC's whole 95% interval in the period is above what any honest forecaster reaches."""
    limit = thresholds.IMPOSSIBLE_IC_ACROSS_SUBJECTS if model.is_across_subjects() else thresholds.IMPOSSIBLE_IC
    return model.ic(period).estimate.interval().lo > limit


def never_falls(model: Backtest, cutoff: dt.date) -> MemoryTest | None:
    """Return a result that moves the cutoff to the last row, if the IC on returns stays impossibly high after it.

    Otherwise return None. This is only for a model that already has a sign of memory.
    """
    if not (model.panel.has_returns and is_too_good(model, Period(cutoff))):
        return None
    timeline = model.panel.timeline
    last = np.max(timeline.resolved_on[timeline.dated]).item()
    return MemoryTest("never-falls", 0.0, "precaution", DateRange(last, last, last))
