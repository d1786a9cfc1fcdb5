"""Why a model with an edge may still not be worth using, and what its user should know if it is."""

from typing import NamedTuple

from recall_pipeline.analysis.costs import Costs
from recall_pipeline.analysis.reliability import Reliability
from recall_pipeline.report.advice import analysis_notes
from recall_pipeline.report.advice.live_advice import below_backtest, has_lost_its_edge
from recall_pipeline.report.formatting import basis_points, listed, middle, percent, plain_range, taken_out
from recall_pipeline.results.analysis_types import Analysis, Residual
from recall_pipeline.results.types import ModelResult, Result
from recall_pipeline.stats.estimates import ALPHA


class Objection(NamedTuple):
    """`clause` can follow "but" in the verdict. `reason` gives the figures, in whole sentences but for a capital."""

    clause: str
    reason: str


def _to_costs(costs: Costs | None, cost_bps: float) -> Objection | None:
    if costs is None:
        return None
    if not cost_bps or costs.gross_return.value <= 0:
        if not costs.loses_money:
            return None
        loss = percent(-costs.gross_return.value)
        return Objection("loses money even before costs", f"its portfolio loses {loss} a year even before costs.")
    ends = f"Its profit ends at {basis_points(costs.breakeven_bps)}." if costs.breakeven_bps else ""
    gross = percent(costs.gross_return.value)
    if costs.loses_money:
        loss = percent(-costs.net_return.value)
        reason = f"it earns {gross} a year before costs, and loses {loss} after costs of {cost_bps:g} bps. {ends}"
        return Objection("loses money after costs", reason.strip())
    if costs.may_take_the_profit:
        reason = (
            f"costs of {cost_bps:g} bps cut its return from {gross} a year to {percent(costs.net_return.value)}, "
            f"which could be chance. {ends}"
        )
        return Objection("shows no profit after costs", reason.strip())
    return None


def _to_exposures(residual: Residual | None) -> Objection | None:
    if residual is None or not residual.columns or residual.p < ALPHA:
        return None
    reason = f"with {taken_out(residual)} taken out, its IC is {plain_range(residual.ic, 3)}"
    if residual.ic.lo > 0:
        reason += ", which could be chance among so many models"
    return Objection(f"shows no edge beyond {listed(residual.columns)}", f"{reason}.")


def _with_resemblance(objection: Objection | None, analysis: Analysis) -> Objection | None:
    if objection is None or not analysis_notes.closest(analysis):
        return objection
    clause = objection.clause
    if analysis.residual and analysis.resemblances[0].kind == "past return":  # The study's own columns aren't to blame.
        clause = f"shows no edge beyond {taken_out(analysis.residual)}"
    return Objection(clause, f"{objection.reason} {analysis_notes.resemblance(analysis)}")


def _with_the_market(objection: Objection | None, model: ModelResult) -> Objection | None:
    remark = analysis_notes.mostly_the_market(model)
    return objection._replace(reason=f"{objection.reason} {remark}") if objection and remark else objection


def _scores_worse(found: Reliability, result: Result) -> bool:
    """In a market, a weak edge gains less than the base rate does from being known afterwards. So there the gap
    must be clear."""
    return found.excess.value > 0 if result.yes_no else found.excess.lo > 0


def _brier_scores(found: Reliability) -> str:
    return f"a Brier score of {middle(found.brier, 3)}, against {middle(found.base_brier, 3)} for the base rate"


def _to_probabilities(found: Reliability | None, result: Result) -> Objection | None:
    if found is None or not _scores_worse(found, result) or not (found.is_the_signal or result.yes_no):
        return None
    reason = f"its probabilities have {_brier_scores(found)}. They are in a useful order, so recalibrate them."
    return Objection("its probabilities score worse than the base rate", reason)


def _is_about_timing(analysis: Analysis, result: Result) -> bool:
    """Whether it is ranked on the market's direction, which its residual IC and its usual portfolio leave out."""
    return analysis.across_subjects and result.leaderboard is not None and result.leaderboard.measure == "timing"


def objections(model: ModelResult, result: Result) -> list[Objection]:
    """What its edge fails: its live record, the study's costs, its factors and groups, or the base rate."""
    found: list[Objection | None] = []
    if has_lost_its_edge(model):
        found.append(Objection("has not kept that edge live", below_backtest(model) or ""))
    analysis = model.analysis
    if analysis and _is_about_timing(analysis, result):
        found.append(_to_costs(analysis.timing_costs, result.cost_bps))
    elif analysis:
        found += [
            _with_the_market(_to_costs(analysis.costs, result.cost_bps), model),
            _with_resemblance(_to_exposures(analysis.residual), analysis),
            _to_probabilities(analysis.reliability, result),
        ]
    return [each for each in found if each]


def _on_costs(costs: Costs, cost_bps: float) -> str:
    if not costs.breakeven_bps:
        return ""
    if not cost_bps:
        return f"No costs are charged, and its profit would end at {basis_points(costs.breakeven_bps)}."
    return f"After costs its Sharpe ratio is {plain_range(costs.net_sharpe)}."


def caveats(model: ModelResult, result: Result) -> list[str]:
    """The few sentences that go with "Use"."""
    analysis = model.analysis
    if analysis is None:
        return []
    if _is_about_timing(analysis, result):
        on_costs = _on_costs(analysis.timing_costs, result.cost_bps) if analysis.timing_costs else ""
        return [f"Trade it by holding all subjects long or short together. {on_costs}".strip()]
    found = []
    if analysis_notes.mostly_the_market(model):
        found.append(analysis_notes.mostly_the_market(model))
    elif analysis.costs:
        found.append(_on_costs(analysis.costs, result.cost_bps))
    residual, closest = analysis.residual, analysis_notes.closest(analysis)
    if residual and closest and residual.ic.lo <= 0:
        found.append(
            f"Its edge may be no more than {closest}: with {taken_out(residual)} taken out, its IC is "
            f"{plain_range(residual.ic, 3)}."
        )
    if residual and residual.untested_groups:
        found.append(
            f"Few of its bets are entered with another of the same {residual.untested_groups}, so its edge may still "
            "be a bet on those groups."
        )
    found.append(analysis_notes.few_subjects(analysis))
    if analysis.reliability and _scores_worse(analysis.reliability, result):
        found.append(f"Don't read its confidence as a probability: it has {_brier_scores(analysis.reliability)}.")
    return [sentence for sentence in found if sentence]


def on_the_blend(result: Result) -> list[str]:
    """A step, if the blend clearly beat its leader and passes what a model must pass."""
    blend = result.blend
    if blend is None or blend.record is None:
        return []
    record = blend.record
    if record.ic.lo <= 0 or record.gain.lo <= 0:
        return []
    members = [member.model for member in blend.members]
    lines = [model for model in result.ranked if model.model in members]
    if any(map(has_lost_its_edge, lines)):
        return []
    # Blending can save costs, but it can't make a copy of a factor worth holding.
    residuals = [model.analysis.residual for model in lines if model.analysis]
    if _to_costs(record.costs, result.cost_bps) or any(map(_to_exposures, [record.residual, *residuals])):
        return []
    if any(_to_probabilities(model.analysis.reliability, result) for model in lines if model.analysis):
        return []
    sentence = (
        f"Consider an equal blend of {listed(members)}. Chosen on earlier dates, "
        f"such a blend had an IC of {middle(record.ic, 3)} on later ones, against {middle(record.leader_ic, 3)} for "
        "the leader alone"
    )
    if not record.costs or not record.leader_costs:
        return [f"{sentence}."]
    sharpe, leader_sharpe = record.costs.net_sharpe, record.leader_costs.net_sharpe
    if sharpe.value < leader_sharpe.value:
        return []
    return [f"{sentence}, and a Sharpe ratio of {middle(sharpe)} against {middle(leader_sharpe)}."]
