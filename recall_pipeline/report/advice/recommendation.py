"""The result in one sentence, and what to do about it."""

from collections.abc import Callable
from dataclasses import replace

from recall_pipeline.leaks.findings import REMEDY, described
from recall_pipeline.ranking.board import Challenge, Leaderboard, RankedModel
from recall_pipeline.report.advice.checks import with_checks
from recall_pipeline.report.advice.memory_advice import doubts, memory_found
from recall_pipeline.report.advice.remarks import caveats, on_live_records, on_the_blend
from recall_pipeline.report.formatting import NAMES, count, figure, listed, no_edge, plain_range, uncapitalised
from recall_pipeline.results.types import UNFINISHED, ModelResult, Result
from recall_pipeline.stats.estimates import Interval

_MOST_REFUSALS_IN_FULL = 2
# What to do about a model that fails only this check.
_REMEDIES = {
    "memory": "Check the cutoff of {} before using it",
    "live-test": "Test {} live before using it",
    "current": "Bring {} up to date before using it",
    "rivals": "Wait before using {}",
}


def _is_live_only(model: ModelResult) -> bool:
    return bool(model.assessment and model.assessment.live_only)


# Which models each sentence is said of.
_CHORES: list[tuple[Callable[[ModelResult], bool], str]] = [
    (lambda model: model.status in UNFINISHED, "Finish {}: the ranking may change."),
    (
        lambda model: "untested" in model.warnings and model.status != "eliminated" and not _is_live_only(model),
        "Memory is untested for {}, so trust only the clean rows there.",
    ),
    (lambda model: model.status == "waiting" and not _is_live_only(model), "Add later rows to rank {}."),
    (
        lambda model: model.status == "waiting" and _is_live_only(model),
        "Run `forecast` each day to rank {}: only live answers count there.",
    ),
    (
        lambda model: "parse-unreliable" in model.warnings,
        "Read the replies of {} in records.parquet, and adjust the instruction.",
    ),
]


def with_advice(result: Result) -> Result:
    """Return the result with its checks, its recommendation and its verdict."""
    result = with_checks(result)
    return replace(result, verdict=_verdict(result))


def _verdict(result: Result) -> str:
    models = result.models
    sentence = _finding(result.leaderboard, result) if result.leaderboard else _without_ranking(result)
    if result.hindsight.leaks:
        sentence = "The prompts seem to know their own outcomes, so no model can be recommended on these rows"
    unfinished = len(result.unfinished)
    if unfinished:
        sentence += f"; {unfinished} of {count(len(models), 'model')} {'has' if unfinished == 1 else 'have'} no result"
    return f"TRIAL ONLY, on a sample of the rows: {sentence}." if result.trial else f"{sentence}."


def _without_ranking(result: Result) -> str:
    found, waiting = memory_found(result), [model for model in result.models if model.status == "waiting"]
    if waiting:
        until = "it has more live rows" if all(map(_is_live_only, waiting)) else "there are more rows after its cutoff"
        opening = f"{found}, and" if found else "Too few rows to tell:"
        return f"{opening} no model can be ranked until {until}"
    return f"{found}, and no model can be ranked" if found else "No model can be ranked"


def _finding(board: Leaderboard, result: Result) -> str:
    best = next((place for place in board.places if place.beats_baseline), None)
    if best is None:
        opening = "Too few rows to tell: no model" if board.detectable_edge is None else "No model"
        if board.has_one_window:
            return f"{opening} beats the baseline of {no_edge(board, result)} on {_rows_of(board.places[0], board)}"
        return f"{opening} beats the baseline on the rows that it can't have seen"
    score = f"{NAMES[board.measure].one} of {figure(board.measure, best.score.value)}"
    against_the_others = _against_the_others(best, board, result)
    sentence = f"{best.model} beats the baseline with {score} on {_rows_of(best, board)}{against_the_others}"
    chosen = result.recommended
    if chosen and chosen.model != best.model:
        sentence += f"; {chosen.model}, ranked {chosen.rank}, is the best that fails no check"
    return sentence


def _rows_of(place: RankedModel, board: Leaderboard) -> str:
    if board.has_one_window:
        return f"the {count(place.rows, 'row')} that no ranked model can have seen"
    return f"{count(place.rows, 'row')} that it can't have seen"


def _some(models: list[str]) -> str:
    return models[0] if len(models) == 1 else count(len(models), "other model")


def _main_failures(model: ModelResult) -> list[str]:
    """Return the names of its first two failures, or only the first if the rest follow from that one."""
    names = list(model.failures)
    return names[:1] if names[:1] in (["plausible"], ["tradable"]) else names[:2]


def _against_the_others(best: RankedModel, board: Leaderboard, result: Result) -> str:
    model = result.line_of(best.model)
    if model.failures:
        return f", but {listed([model.failures[name].clause for name in _main_failures(model)])}"
    if best.beaten_by:
        return f", but loses to {_some(best.beaten_by)} on the rows that they share"
    if best.tied_with:
        return f", but is tied with {_some(best.tied_with)}"
    if best.not_compared:
        return f", but shares too few rows with {_some(best.not_compared)} to be compared"
    return ", and is clearly the best" if len(board.places) > 1 else ""


def _about(number: int) -> int:
    """To two significant figures."""
    return int(float(f"{number:.2g}"))


def _use(model: ModelResult, board: Leaderboard, result: Result) -> str:
    best = next(place for place in board.places if place.model == model.model)
    sentences = [f"Use {best.model}.", *caveats(model, result)]
    as_good = [name for name in best.tied_with if not result.line_of(name).failures]
    if as_good:
        sentences.append(f"{listed(as_good)} may be as good.")
    if best.not_compared:
        sentences.append(f"It shares too few rows with {listed(best.not_compared)} to be compared.")
    if best is not board.places[0] or not board.dates_to_separate:
        return " ".join(sentences)
    second = board.places[1].model
    # A newcomer's own line says this already.
    is_said = any(challenge.newcomer in (best.model, second) for challenge in board.challenges)
    if not is_said:
        more = count(_about(board.dates_to_separate), "more clean date")
        sentences.append(f"About {more} would separate it from {second}, if their gap is real.")
    return " ".join(sentences)


def _refusal(model: ModelResult) -> str:
    names, opening = _main_failures(model), "Don't use {} as it is"
    if len(names) == 1:
        opening = _REMEDIES.get(names[0], opening)
    reasons = " ".join(model.failures[name].sentence for name in names)
    return f"{opening.format(model.model)}: {uncapitalised(reasons)}"


def _passed_over(result: Result) -> list[ModelResult]:
    """Return the models with an edge that stand above the recommended one, or all of them if there is none."""
    above = result.ranked[: result.recommended.rank] if result.recommended else result.ranked
    return [model for model in above if model.is_refused]


def _refusals(result: Result) -> list[str]:
    """Return why each model with an edge is not to be used. Only the first few get their figures here."""
    in_full = _passed_over(result)[:_MOST_REFUSALS_IN_FULL]
    steps = [_refusal(model) for model in in_full]
    others = [model for model in result.ranked if model.is_refused and model not in in_full]
    named = [model.model for model in others if list(model.failures) != ["rivals"]]
    if named:
        steps.append(f"Don't use {listed(named, 6, 'or')}, despite an edge. The full report gives the reasons.")
    return steps


def _choice(board: Leaderboard, result: Result) -> list[str]:
    steps = [_use(result.recommended, board, result)] if result.recommended else []
    steps += _refusals(result)
    if not any(place.beats_baseline for place in board.places):
        steps.append(f"Use none of these models yet: none shows an edge in {NAMES[board.measure].plain} on clean rows.")
        if board.detectable_edge is not None:
            steps[-1] += f" An edge under {figure(board.measure, board.detectable_edge)} could hide in so few rows."
    if board.trials > len(result.scored):
        steps.append(f"Every edge here allows for {count(board.trials, 'trial')} on these rows, past ones included.")
    steps += on_the_blend(result)
    steps += [_challenge(challenge, board.measure) for challenge in board.challenges]
    timers = [m.model for m in result.ranked if m.clean and m.clean.timing and _is_clear(m.clean.timing)]
    if timers and board.measure == "ic" and not result.yes_no:
        steps.append(f'{listed(timers)} may time the market. To rank on that, set rank_by = "timing".')
    return steps


def _challenge(challenge: Challenge, measure: str) -> str:
    opening = f"Newcomer {challenge.newcomer} against {challenge.leader}"
    if challenge.gap is None:
        return f"{opening}: undecided, as they share too few clean rows."
    gap = f"a lead of {plain_range(challenge.gap, NAMES[measure].decimals)} in {NAMES[measure].plain}"
    sentence = f"{opening}, on the {count(challenge.dates, 'date')} that both have: {challenge.standing}, with {gap}."
    if challenge.more_dates:
        sentence += f" About {count(_about(challenge.more_dates), 'more date')} would decide, if that gap is real."
    return sentence


def _is_clear(interval: Interval) -> bool:
    """By three deviations, since this is a second look at every model."""
    return interval.lo > (interval.value - interval.lo) / 2


def _on_leaks(result: Result) -> list[str]:
    leaks = result.hindsight.leaks
    steps = [f"Mend the rows before you choose a model. {' '.join(leak.evidence for leak in leaks)} {REMEDY}"]
    return steps + [f"Look at the row {described(example)}" for example in leaks[0].examples]


def next_steps(result: Result) -> list[str]:
    steps = []
    if result.trial:
        steps.append("Run again without --limit. The replies of this trial are kept, and used again.")
    if result.hindsight.leaks:
        steps += _on_leaks(result)
    elif result.leaderboard:
        steps += _choice(result.leaderboard, result)
    steps += on_live_records(result, _passed_over(result)[:_MOST_REFUSALS_IN_FULL])
    for kind in ("remembers", "suspect"):
        steps += doubts(kind, result)
    for applies, sentence in _CHORES:
        named = [model.model for model in result.models if applies(model)]
        if named:
            steps.append(sentence.format(listed(named)))
    return steps
