"""What a user should know beside the recommendation: its caveats, the blend and the live records."""

from recall_pipeline.report.advice import analysis_notes, checks
from recall_pipeline.report.formatting import listed, middle, percent, plain_range, taken_out
from recall_pipeline.results.analysis_types import Analysis, BlendRecord
from recall_pipeline.results.types import ModelResult, Result

# A member of the blend may fail these. It is the blend's own edge that counts, and blending can save trades.
_NOT_ASKED_OF_A_MEMBER = {"edge", "costs", "rivals"}


def _on_costs(analysis: Analysis, cost_bps: float) -> str:
    costs = analysis.advised_costs
    if costs is None or not costs.breakeven_bps:
        return ""
    if not cost_bps:
        return checks.judge_costs(costs, cost_bps).sentence
    where = " and at tradable prices," if analysis.rests_on_tradable else ""
    return f"After costs{where} its Sharpe ratio is {plain_range(costs.net_sharpe)}."


def _on_its_source(analysis: Analysis) -> str:
    residual, closest = analysis.residual, analysis_notes.closest(analysis)
    if not residual or not closest or residual.ic.lo > 0:
        return ""
    left = plain_range(residual.ic, 3)
    return f"Its edge may be no more than {closest}: with {taken_out(residual)} taken out, its IC is {left}."


def _on_a_recent_loss(analysis: Analysis) -> str:
    profit = analysis.profit
    if profit is None or profit.later.value >= 0:
        return ""
    return f"It has lost {percent(-profit.later.value)} a year since {profit.later_from}, which could be chance."


def caveats(model: ModelResult, result: Result) -> list[str]:
    """Return the few sentences that go with "Use"."""
    analysis, found = model.analysis, []
    if analysis and analysis_notes.is_about_timing(analysis, result):
        found += ["Trade it by holding all subjects long or short together.", _on_costs(analysis, result.cost_bps)]
    elif analysis:
        found.append(analysis_notes.mostly_the_market(model) or _on_costs(analysis, result.cost_bps))
        found += [_on_its_source(analysis), analysis_notes.few_subjects(analysis)]
        if analysis.reliability and checks.scores_worse(analysis.reliability, result):
            scores = checks.brier_scores(analysis.reliability)
            found.append(f"Don't read its confidence as a probability: it has {scores}.")
    if analysis:
        found.append(_on_a_recent_loss(analysis))
    too_good = [other.model for other in result.ranked if other.failures.keys() & {"plausible", "live-test"}]
    if too_good:
        found.append(f"Check the rows' timing first, since {listed(too_good)} did too well on them to be believed.")
    unchecked = [finding.clause for finding in model.checks.values() if finding.outcome == "could not be made"]
    if unchecked:
        found.append(f"We could not check {listed(unchecked, len(unchecked), 'or')}.")
    return [sentence for sentence in found if sentence]


def _bars_the_blend(member: ModelResult, result: Result) -> bool:
    # A member with no edge of its own has not had these two checks.
    findings = checks.factors(member, result), checks.base_rate(member, result)
    return bool(member.failures.keys() - _NOT_ASKED_OF_A_MEMBER) or any(each and each.has_failed for each in findings)


def _passes(record: BlendRecord, result: Result) -> bool:
    """Return whether the blend's own record passes what a model's must."""
    traded = record.tradable if record.tradable and record.tradable.is_decisive else record
    if record.ic.lo <= 0 or traded.ic.lo <= 0:
        return False
    if record.residual and record.residual.columns and checks.judge_residual(record.residual).has_failed:
        return False
    if traded.costs is None:
        return not result.cost_bps
    is_believable = traded.costs.gross_sharpe.value <= checks.HIGHEST_BELIEVABLE_SHARPE
    return is_believable and not checks.judge_costs(traded.costs, result.cost_bps).has_failed


def on_the_blend(result: Result) -> list[str]:
    """Return a step if the blend clearly beat its leader, and both it and its members pass the checks."""
    blend = result.blend
    if blend is None or blend.record is None:
        return []
    record, members = blend.record, [member.model for member in blend.members]
    if record.gain.lo <= 0 or not _passes(record, result):
        return []
    if any(_bars_the_blend(result.line_of(member), result) for member in members):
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
    sentence += f", and a Sharpe ratio of {middle(sharpe)} against {middle(leader_sharpe)}."
    if record.tradable and record.tradable.costs:
        sentence += f" At prices that could be traded, its Sharpe ratio was {middle(record.tradable.costs.net_sharpe)}."
    return [sentence]


def on_live_records(result: Result, explained: list[ModelResult]) -> list[str]:
    """Return the steps about live records. The failures of the `explained` models have been given already."""
    said = [model.model for model in explained if "live-record" in model.failures]
    steps = [
        f"Expect less of {model.model} than its backtest shows: its live IC of {plain_range(live.ic, 3)} is clearly "
        f"below its backtest's {middle(live.backtest.ic, 3)}."
        for model in result.models
        if (live := model.live) and live.is_below_backtest and live.backtest and model.model not in said
    ]
    missing = {
        model.model: model.live.counts.missing for model in result.models if model.live and model not in explained
    }
    named = [f"{model} ({number:,})" for model, number in missing.items() if number]
    if named:
        steps.append(
            f"Answers that came in time are missing from the live record of {listed(named)}, which may flatter it. "
            "Their rows were dropped or left unresolved. Give them their outcomes."
        )
    return steps
