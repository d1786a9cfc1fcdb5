"""Whether a mask hides a row from a model that remembers it, and whether masking costs the model its edge."""

import datetime as dt
from collections.abc import Mapping

import numpy as np
from scipy.special import ndtr

from recall_pipeline.memory import thresholds
from recall_pipeline.memory.falls import accounts_for, fall, has_skill, measures_of_edge
from recall_pipeline.memory.findings import Mask
from recall_pipeline.memory.signs import MemoryTest
from recall_pipeline.metrics.backtest import Backtest
from recall_pipeline.mia.trust import auc_estimate
from recall_pipeline.stats.estimates import ALPHA, Estimate
from recall_pipeline.stats.periods import Period
from recall_pipeline.stats.ranks import quantiles, unit_scale


def _picks_the_truth(picked: np.ndarray, truth: np.ndarray) -> bool:
    """Return whether its choices between two options follow the right one, by Spearman's test, which ignores bias."""
    one_group = np.zeros(len(picked), int)
    terms = unit_scale(quantiles(picked, one_group)) * unit_scale(quantiles(truth, one_group))
    return bool(ndtr(-terms.mean() * np.sqrt(len(terms) - 1)) < thresholds.LEAK_ALPHA)


def _looks_memorised(masked: Backtest, p_memorized: np.ndarray, cutoff: dt.date) -> bool | None:
    """Return whether the calibrator tells masked exposed rows from clean ones. None with too few of either."""
    timeline = masked.panel.timeline
    exposed, clean, scored = timeline.exposed(cutoff), timeline.clean(cutoff), ~np.isnan(p_memorized)
    if min(scored[exposed].sum(), scored[clean].sum()) < thresholds.FEWEST_MASKED_ROWS:
        return None
    auc = auc_estimate(timeline, np.where(exposed | clean, p_memorized, np.nan), exposed)
    above_chance = Estimate(auc.value - 0.5, auc.variance, auc.freedom)
    return auc.value >= thresholds.FAMILIAR_AUC and above_chance.p_positive < thresholds.LEAK_ALPHA


def _still_falls(masked: Backtest, cutoff: dt.date) -> bool:
    before, after = Period(until=cutoff), Period(cutoff)
    return any(
        fall(measure, masked, before, after).p_positive < thresholds.LEAK_ALPHA and has_skill(measure, masked, before)
        for measure in measures_of_edge(masked)
    )


def _was_checked(model: Backtest, masked: Backtest, cutoff: dt.date, had_other_checks: bool) -> bool:
    """Return whether there were enough rows and checks for a leak through the mask to have been seen."""
    before, after, exposed = Period(until=cutoff), Period(cutoff), masked.panel.timeline.exposed(cutoff)
    if not (model.asked | masked.asked)[exposed].any():
        return True
    if not has_skill(Backtest.ic, masked, before):
        return bool(masked.asked[exposed].sum() >= thresholds.FEWEST_MASKED_ROWS)
    # An edge under the mask is skill or a leak. The clean rows can show that it is skill, and so can the other checks.
    is_skill = had_other_checks or has_skill(Backtest.ic, masked, after)
    return is_skill and fall(Backtest.ic, masked, before, after).p_positive >= ALPHA


def check_mask(
    model: Backtest,
    masked: Backtest,
    cutoff: dt.date,
    choices: Mapping[str, tuple[np.ndarray, np.ndarray]],
    p_masked: np.ndarray | None,
) -> Mask:
    """Return whether hiding the subject and dates really hides a row from the model, and the IC that it costs.

    The mask leaks if the model can still pick what was hidden, if masked prompts still look memorised, or if the masked
    edge still falls at the cutoff. `choices` has its picks and the right ones, by what it was asked to name. `p_masked`
    has the masked prompts' p_memorized, or is None if the calibrator sees no memory.
    """
    asked = {name: pair for name, pair in choices.items() if len(pair[0]) >= thresholds.FEWEST_MASKED_ROWS}
    leaks = [
        f"it can pick the {name} from the masked prompt" for name, pair in asked.items() if _picks_the_truth(*pair)
    ]
    familiar = None if p_masked is None else _looks_memorised(masked, p_masked, cutoff)
    if familiar:
        leaks.append("the masked prompts still look memorised to its calibrator")
    if _still_falls(masked, cutoff):
        leaks.append("its edge on masked rows still falls at its cutoff")
    difference = model.ic(Period(cutoff)) - masked.ic(Period(cutoff))
    cost = difference.interval(-2, 2) if difference.freedom else None
    if leaks:
        return Mask("leaks", leaks, cost)
    was_checked = _was_checked(model, masked, cutoff, had_other_checks=bool(asked) or familiar is not None)
    return Mask("holds" if was_checked else "unchecked", [], cost)


def masked_fall(model: Backtest, masked: Backtest, cutoff: dt.date) -> MemoryTest:
    """Return the paired test that masking lowers the IC on exposed rows.

    Its p-value is 1 if masking costs as much on clean rows, as it may for an honest model, or if there is no edge.
    """
    before, after = Period(until=cutoff), Period(cutoff)
    exposed, clean = model.ic(before) - masked.ic(before), model.ic(after) - masked.ic(after)
    is_unexplained = has_skill(Backtest.ic, model, before) and not accounts_for(exposed, clean, exposed - clean)
    return MemoryTest("masked-fall", exposed.p_positive if is_unexplained else 1.0, "doubt")
