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
    """A model may remember which subject did best, which way they all went, or only how sure it can be."""
    measures: list[EdgeMeasure] = [Backtest.ic]
    if backtest.is_across_subjects():
        measures.append(Backtest.timing)
    if backtest.states_probabilities:
        measures.append(Backtest.brier_skill)
    return measures


def fall(
    measure: EdgeMeasure, model: Backtest, before: Period, after: Period, control: Backtest | None = None
) -> Estimate:
    """The measure before less the measure after. With a control, the difference in differences on the same rows."""
    if control is None:
        return measure(model, before).estimate - measure(model, after).estimate
    early, late = (measure(model, period) - measure(control, period) for period in (before, after))
    return early - late


def has_skill(measure: EdgeMeasure, backtest: Backtest, period: Period) -> bool:
    return measure(backtest, period).estimate.p_positive < ALPHA


def accounts_for(effect: Estimate, in_control: Estimate, excess: Estimate) -> bool:
    """Whether a control shows the effect itself, and the model no more of it. One that only adds noise doesn't."""
    shows_half = in_control.freedom > 0 and in_control.value >= effect.value / 2
    return (in_control.p_positive < ALPHA or shows_half) and excess.p_positive >= ALPHA


def is_explained(measure: EdgeMeasure, model: Backtest, before: Period, after: Period, control: Backtest) -> bool:
    """Whether a control with skill has the same fall."""
    if measure is Backtest.brier_skill and not control.states_probabilities:
        measure = Backtest.ic
    return has_skill(measure, control, before) and accounts_for(
        fall(measure, model, before, after),
        fall(measure, control, before, after),
        fall(measure, model, before, after, control),
    )


def fall_at(model: Backtest, cutoff: dt.date, controls: Sequence[Backtest]) -> MemoryTest:
    """The clearest fall at the cutoff that no control explains, with Bonferroni's correction for the measures."""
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
    """The clean rows, and the whole history too: the level before the cutoff shows up a short leak after it."""
    return [Period(cutoff), ALWAYS] if model.panel.timeline.exposed(cutoff).any() else [Period(cutoff)]


def late_fall(model: Backtest, forecaster: Backtest, declared: dt.date, cutoff: dt.date) -> MemoryTest:
    """The clearest step down after the cutoff that the forecaster doesn't explain.

    No other model is a control here, because it may share the leak.
    """
    measures, found = measures_of_edge(model), []
    for period in _periods_to_search(model, cutoff):
        for measure in measures:
            step = step_down(measure(model, period), cutoff)
            if step is None or step.p * len(measures) >= thresholds.MOVE_ALPHA:
                continue
            before, after = Period(period.after, step.last.date), Period(step.last.date)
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
    """Whether it is older than every row and has believable skill on both sides, as when a period was easier."""
    return (
        not model.asked[model.panel.timeline.exposed(declared)].any()
        and step.last.lo > declared + thresholds.CLEARLY_OLDER
        and has_skill(Backtest.ic, model, Period(step.last.date))
        and not is_too_good(model, Period(until=step.last.date))
    )


def is_too_good(model: Backtest, period: Period) -> bool:
    """Whether its IC is firmly above what any forecaster reaches."""
    limit = thresholds.IMPOSSIBLE_IC_ACROSS_SUBJECTS if model.is_across_subjects() else thresholds.IMPOSSIBLE_IC
    return model.ic(period).estimate.interval().lo > limit


def never_falls(model: Backtest, cutoff: dt.date) -> MemoryTest | None:
    """For a model that has a sign: an impossible edge after its cutoff means that it knows every row."""
    if not (model.panel.has_returns and is_too_good(model, Period(cutoff))):
        return None
    timeline = model.panel.timeline
    last = np.max(timeline.resolved_on[timeline.dated]).item()
    return MemoryTest("never-falls", 0.0, "precaution", DateRange(last, last, last))
