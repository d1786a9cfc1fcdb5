"""The table of checks that decides which model is recommended.

A check is a function of a model and the result. It returns what it found, or None if it doesn't apply to such a study.
To add one, write that function and name it in one of the two tables at the end of this file.
"""

from collections.abc import Callable
from dataclasses import replace

from recall_pipeline.analysis.costs import Costs
from recall_pipeline.analysis.reliability import Reliability
from recall_pipeline.ranking.board import RankedModel
from recall_pipeline.ranking.measures import is_above_any_honest_ic
from recall_pipeline.report.advice import analysis_notes
from recall_pipeline.report.formatting import (
    NAMES,
    basis_points,
    count,
    figure_range,
    listed,
    middle,
    no_edge,
    percent,
    plain_range,
    return_range,
    taken_out,
    uncapitalised,
)
from recall_pipeline.results.analysis_types import Residual
from recall_pipeline.results.types import Finding, ModelResult, Result
from recall_pipeline.stats.estimates import ALPHA

# Before costs. A backtest above this is far more often an error of timing than an edge.
HIGHEST_BELIEVABLE_SHARPE = 5


def passed(sentence: str) -> Finding:
    return Finding("passed", sentence)


def failed(clause: str, sentence: str, warning: str | None = None) -> Finding:
    """Return a failure. `clause` can follow "but" in the verdict, and `warning` is one of WARNINGS."""
    return Finding("failed", sentence, clause, warning)


def not_made(subject: str, sentence: str) -> Finding:
    """Return a finding that doesn't stop a recommendation. A control that the study asks for must fail instead.

    `subject` can follow "We could not check".
    """
    return Finding("could not be made", sentence, subject)


def _ranked(model: ModelResult, result: Result) -> RankedModel:
    assert result.leaderboard and model.rank
    return result.leaderboard.places[model.rank - 1]


def _edge(model: ModelResult, result: Result) -> Finding:
    board = result.leaderboard
    if not board or not model.rank:
        return failed("is not ranked", f"It is not ranked: {model.reason}.")
    ranked = _ranked(model, result)
    score = f"It has {NAMES[board.measure].one} of {figure_range(board.measure, ranked.score)}"
    score += f" on {count(ranked.rows, 'clean row')}"
    trials = count(board.trials, "trial")
    if not ranked.beats_baseline:
        among = f" among {trials}" if board.trials > 1 else ""
        return failed("shows no edge", f"{score}, which could be chance{among}.")
    allowing = f", allowing for {trials}" if board.trials > 1 else ""
    return passed(f"{score}, which beats the baseline of {no_edge(board, result)}{allowing}.")


def _hindsight(model: ModelResult, result: Result) -> Finding:
    found = result.hindsight
    if found.leaks:
        sentence = f"The prompts seem to know their own outcomes. {found.leaks[0].evidence}"
        return failed("was judged on those rows", sentence, "leaky-rows")
    if not found.searched:
        return not_made("its prompts", "The rows have no prompts, so they could not be searched for hindsight.")
    return passed("No prompt seems to know its own outcome.")


def _memory(model: ModelResult, result: Result) -> Finding:
    memory = model.memory
    assert memory
    if _ranked(model, result).is_fading:
        return failed(
            "may have seen some of those rows",
            "Its edge is in the earlier half of its clean rows, as a leak's would be, and its recall of them was not "
            "tested.",
        )
    if model.assessment and model.assessment.live_only:
        return passed("It is judged only on answers that were recorded before their outcomes.")
    judged = f"judged only on rows that it answered live or that follow its cutoff of {memory.cutoff}"
    if not model.live or not model.live.rows:
        judged = f"judged only on rows after its cutoff of {memory.cutoff}"
    if memory.verdict == "untested":
        return not_made("its memory", f"Its memory is untested. It is {judged}, so check that date.")
    found = {"remembers": "remembers outcomes, but", "suspect": "may remember outcomes, but"}
    return passed(f"It {found.get(memory.verdict, 'shows no sign of memory, and')} is {judged}.")


def _plausible(model: ModelResult, result: Result) -> Finding | None:
    """Without returns, the rows may be about something that is easier to foresee than a market."""
    if result.yes_no:
        return None
    if not is_above_any_honest_ic(model.clean):
        return passed("Its IC is not clearly higher than an honest forecaster can reach.")
    if result.has_returns:
        sentence = (
            "No honest forecaster of returns reaches so high an IC. Check that each return starts after its date, and "
            "is not that day's own. Then check the prompts and the cutoff."
        )
    else:
        sentence = (
            "If the outcomes are market moves, no honest forecaster reaches so high an IC. Look for a label that is "
            "known on its own date."
        )
    return failed("is too good to be true", sentence)


def _tradable(model: ModelResult, result: Result) -> Finding | None:
    analysis, board, subject = model.analysis, result.leaderboard, "its edge at tradable prices"
    if result.yes_no or not board:
        return None
    if analysis is None or analysis.tradable is None:
        return not_made(
            subject, "Its clean rows have no tradable_return, so its edge may lie in a move that nobody could trade."
        )
    found = analysis.tradable
    sentence = (
        f"Its IC is {middle(found.stated_ic, 3)} at the stated entry, and {plain_range(found.ic, 3)} from the first "
        "price that could be traded"
    )
    if board.measure != "ic" and found.score:
        sentence += f", where it has {NAMES[board.measure].one} of {figure_range(board.measure, found.score)}"
    sentence += "." if found.shows_edge else ", which could be chance."
    if found.share < 0.995:
        sentence += f" Only {found.share:.0%} of its clean rows have a tradable_return."
    if found.shows_edge:
        return passed(sentence)
    if not found.is_decisive:
        return not_made(subject, f"{sentence} That is too few to tell.")
    return failed("shows no edge at prices that could be traded", sentence, "untradable")


def _live_test(model: ModelResult, result: Result) -> Finding | None:
    analysis = model.analysis
    if analysis is None or analysis.advised_costs is None:
        return None
    costs, stated = analysis.advised_costs, analysis.timing_costs or analysis.costs
    if analysis.tradable and not analysis.tradable.covers_most_rows and stated:
        # On a minority of the rows, chance alone often lifts an honest ratio over the limit.
        costs = min(costs, stated, key=lambda each: each.gross_sharpe.value)
    where = " and at tradable prices" if analysis.rests_on_tradable and costs is analysis.advised_costs else ""
    sharpe = f"Its Sharpe ratio before costs{where} is {middle(costs.gross_sharpe)}"
    if costs.gross_sharpe.value <= HIGHEST_BELIEVABLE_SHARPE:
        return passed(f"{sharpe}. Only one above {HIGHEST_BELIEVABLE_SHARPE} needs a live test.")
    if model.live and model.live.ic and model.live.ic.lo > 0:
        return passed(f"{sharpe}, which is very high, but its live record shows an edge too.")
    return failed(
        "has a Sharpe ratio too high to believe without a live test",
        f"{sharpe}. A backtest above {HIGHEST_BELIEVABLE_SHARPE} is far more often an error of timing than an edge. "
        "Check that each prompt was known before its return starts, and run `forecast` until its live record shows an "
        "edge.",
        "needs-live-test",
    )


def judge_costs(costs: Costs, cost_bps: float) -> Finding:
    """Return what the study's costs leave of a portfolio's profit."""
    gross, net = costs.gross_return.value, costs.net_return.value
    ends = f" Its profit ends at {basis_points(costs.breakeven_bps)}." if costs.breakeven_bps else ""
    if gross < 0:
        return failed(
            "loses money even before costs", f"Its portfolio loses {percent(-gross)} a year even before costs."
        )
    if not cost_bps:
        would_end = f", and its profit would end at {basis_points(costs.breakeven_bps)}" if costs.breakeven_bps else ""
        return not_made("its profit after costs", f"No costs are charged{would_end}.")
    if costs.loses_money:
        return failed(
            "loses money after costs",
            f"It earns {percent(gross)} a year before costs, and loses {percent(-net)} after costs of {cost_bps:g} "
            f"bps.{ends}",
        )
    if costs.may_take_the_profit:
        return failed(
            "shows no clear profit after costs",
            f"Costs of {cost_bps:g} bps cut its return from {percent(gross)} a year to {percent(net)}, which could be "
            f"chance.{ends}",
        )
    return passed(f"Its Sharpe ratio is {plain_range(costs.net_sharpe)} after costs of {cost_bps:g} bps.{ends}")


def _with_remark(finding: Finding, remark: str) -> Finding:
    return replace(finding, sentence=f"{finding.sentence} {remark}") if remark else finding


def _costs(model: ModelResult, result: Result) -> Finding | None:
    analysis = model.analysis
    if analysis is None or analysis.advised_costs is None:
        lacking = "It has too few dates for a portfolio" if result.has_returns else "The rows have no returns"
        if result.cost_bps:
            return failed("could not be tested after costs", f"{lacking}, so the study's cost_bps can't be charged.")
        return None if result.yes_no else not_made("its profit", f"{lacking}, so its profit is not known.")
    found = judge_costs(analysis.advised_costs, result.cost_bps)
    if found.has_failed:
        found = _with_remark(found, analysis_notes.mostly_the_market(model))
    if not analysis.rests_on_tradable or found.outcome == "could not be made":
        return found
    found = replace(found, sentence=f"At tradable prices, {uncapitalised(found.sentence)}")
    if not found.has_failed:
        # Tradable returns leave out the nights, which a position that is held on earns too, and may cover few rows.
        stated = analysis.timing_costs or analysis.costs
        return judge_costs(stated, result.cost_bps) if stated and stated.loses_money else found
    return replace(found, clause=f"{found.clause} at tradable prices", warning="untradable")


def judge_residual(residual: Residual) -> Finding:
    """Return what the study's factors and groups leave of an edge."""
    if residual.unknown:
        return failed(
            f"could not be tested against {listed(residual.unknown)}",
            f"On most of its clean rows, the values of {listed(residual.unknown)} are blank or all alike. Fill them "
            "in, or leave them out of the study.",
        )
    if residual.untested_groups:
        return failed(
            f"could not be told from a bet on {residual.untested_groups}",
            f"Few of its bets are entered with another of the same {residual.untested_groups}, so its edge may be a "
            "bet on those groups. Add rows that share their dates, or leave groups out of the study.",
        )
    sentence = f"With {taken_out(residual)} taken out, its IC is {plain_range(residual.ic, 3)}"
    if residual.p < ALPHA:
        return passed(f"{sentence}.")
    if residual.ic.lo > 0:
        sentence += ", which could be chance among so many models"
    return failed(f"shows no edge beyond {listed(residual.columns)}", f"{sentence}.")


def factors(model: ModelResult, result: Result) -> Finding | None:
    analysis = model.analysis
    if not result.controls:
        if result.yes_no:
            return None
        sentence = "The study names no factors or groups to take out of its edge."
        residual = analysis.residual if analysis else None
        if analysis and residual and residual.ic.lo <= 0 and analysis_notes.closest(analysis):
            sentence += f" With {taken_out(residual)} taken out, its IC is only {plain_range(residual.ic, 3)}."
            sentence += f" {analysis_notes.resemblance(analysis)}"
        return not_made("what it adds to your own factors", sentence)
    untested = f"could not be tested against {listed(result.controls)}"
    if analysis and analysis_notes.is_about_timing(analysis, result):
        return failed(
            untested,
            "Factors and groups can be taken out of a choice among subjects, but not out of market timing. Leave them "
            'out of the study, or set rank_by = "ic".',
        )
    if analysis is None or analysis.advised_residual is None:
        return failed(untested, f"It has too few clean dates to take out {listed(result.controls)}.")
    found = judge_residual(analysis.advised_residual)
    if not found.has_failed or analysis.advised_residual.unknown or not analysis_notes.closest(analysis):
        return found
    if analysis.resemblances[0].kind == "past return" and not analysis.advised_residual.untested_groups:
        # The study's own columns aren't to blame.
        found = replace(found, clause=f"shows no edge beyond {taken_out(analysis.advised_residual)}")
    return _with_remark(found, analysis_notes.resemblance(analysis))


def scores_worse(found: Reliability, result: Result) -> bool:
    """Return whether the Brier score is worse than the base rate's.

    In a market, a weak edge gains less than the base rate does from being known afterwards, so there the gap must be
    clear.
    """
    return found.excess.value > 0 if result.yes_no else found.excess.lo > 0


def brier_scores(found: Reliability) -> str:
    return f"a Brier score of {middle(found.brier, 3)}, against {middle(found.base_brier, 3)} for the base rate"


def base_rate(model: ModelResult, result: Result) -> Finding | None:
    analysis = model.analysis
    if analysis is None or analysis_notes.is_about_timing(analysis, result):
        return None
    found = analysis.reliability
    if found is None or not (found.is_the_signal or result.yes_no):
        return None
    sentence = f"Its probabilities have {brier_scores(found)}."
    if not scores_worse(found, result):
        return passed(f"{sentence} That gap could be chance." if found.excess.value > 0 else sentence)
    return failed(
        "has probabilities that score worse than the base rate",
        f"{sentence} They are in a useful order, so recalibrate them.",
    )


def _steadiness(model: ModelResult, result: Result) -> Finding | None:
    if not result.has_returns:
        return None
    profit = model.analysis.profit if model.analysis else None
    if profit is None:
        return not_made(
            "its steadiness", "It has too few clean dates to compare its earlier profit with its later one."
        )
    sentence = (
        f"It made {return_range(profit.earlier)} a year{' after costs' if result.cost_bps else ''} before "
        f"{profit.later_from}, and {return_range(profit.later)} since."
    )
    if profit.has_faded:
        return failed("has a profit that has faded", f"{sentence} That fall is more than chance.")
    return passed(f"{sentence} Its profit has not clearly faded.")


def _current(model: ModelResult, result: Result) -> Finding | None:
    ranked = _ranked(model, result)
    if ranked.has_stopped:
        return failed(
            f"has no answers after {ranked.last}", f"Its answers stop on {ranked.last}, long before the rows do."
        )
    return passed(f"Its answers reach the last rows, and end on {ranked.last}.") if ranked.last else None


def _live_record(model: ModelResult, result: Result) -> Finding:
    live = model.live
    if live and not live.ic:
        waiting = f"It has {count(live.rows, 'scored live answer')}, and {live.counts.open:,} without an outcome yet"
        return not_made("whether its edge holds live", f"{waiting}. Keep running `forecast` and `run`.")
    if not live or not live.ic:
        return not_made("whether its edge holds live", "It has no live record yet. The command `forecast` starts one.")
    sentence = f"Its live IC is {plain_range(live.ic, 3)} on {count(live.dates, 'date')}"
    if live.ic.lo > 0:
        return passed(f"{sentence}.")
    if live.is_below_backtest and live.backtest_is_clean and live.backtest:
        return failed(
            "has not kept that edge live",
            f"Its live IC of {plain_range(live.ic, 3)} is clearly below its backtest's {middle(live.backtest.ic, 3)}.",
        )
    return not_made(
        "whether its edge holds live", f"{sentence}, which neither shows an edge nor contradicts its clean backtest."
    )


def _live_outcomes(model: ModelResult, result: Result) -> Finding | None:
    """The rows that lose their outcomes are seldom a fair sample: a stock that collapses is delisted."""
    live = model.live
    if live is None:
        return None
    if not live.counts.missing:
        return passed("Every live answer that should have an outcome by now has one.")
    example = f", such as that for {live.first_missing}" if live.first_missing else ""
    return failed(
        "has live answers whose outcomes are missing",
        f"No outcome came for {live.counts.missing:,} of its live answers{example}, so its live record may flatter it. "
        "Give those rows their outcomes, with the last return of any subject that was delisted.",
        "outcomes-missing",
    )


def _rivals(model: ModelResult, result: Result) -> Finding | None:
    """A model whose edge fails a check is no rival. `result` has every model's other findings."""
    ranked = _ranked(model, result)
    rivals = [name for name in ranked.beaten_by if not result.line_of(name).is_refused]
    if rivals:
        return failed(
            f"loses to {listed(rivals)} on the rows that they share",
            f"On the rows that they share, {listed(rivals)} did clearly better.",
        )
    return passed("No model that could be used did clearly better.") if len(result.ranked) > 1 else None


CheckTable = dict[str, Callable[[ModelResult, Result], Finding | None]]

# Made of every model that has a result.
OF_EVERY_MODEL: CheckTable = {"hindsight": _hindsight, "edge": _edge, "live-outcomes": _live_outcomes}
# Made of every model with an edge. The verdict names the first failures, so the gravest come first.
OF_AN_EDGE: CheckTable = {
    "plausible": _plausible,
    "memory": _memory,
    "tradable": _tradable,
    "live-record": _live_record,
    "costs": _costs,
    "factors": factors,
    "base-rate": base_rate,
    "steadiness": _steadiness,
    "live-test": _live_test,
    "current": _current,
}


def _with_findings(result: Result, table: CheckTable, applies: Callable[[ModelResult], bool]) -> Result:
    def checked(model: ModelResult) -> ModelResult:
        found = {name: finding for name, check in table.items() if (finding := check(model, result))}
        warnings = [finding.warning for finding in found.values() if finding.warning]
        return replace(model, checks=model.checks | found, warnings=list(dict.fromkeys(model.warnings + warnings)))

    return replace(result, models=[checked(model) if applies(model) else model for model in result.models])


def with_checks(result: Result) -> Result:
    """Return the result with each model's findings and their warnings, and with its recommendation.

    That is the highest-ranked model that fails no check.
    """
    result = _with_findings(result, OF_EVERY_MODEL, lambda model: model.memory is not None)
    result = _with_findings(result, OF_AN_EDGE, lambda model: model.has_edge)
    result = _with_findings(result, {"rivals": _rivals}, lambda model: model.has_edge)
    best = next((model for model in result.ranked if model.has_edge and not model.failures), None)
    return replace(result, models=[replace(model, recommended=model is best) for model in result.models])
