"""The result in one sentence, and what to do about it."""

from collections.abc import Callable
from typing import NamedTuple

from recall_pipeline.ranking.board import Challenge, Leaderboard, RankedModel
from recall_pipeline.ranking.measures import is_above_any_honest_ic
from recall_pipeline.report.advice.live_advice import live_steps
from recall_pipeline.report.advice.memory_advice import doubts, memory_found
from recall_pipeline.report.advice.objections import Objection, caveats, objections, on_the_blend
from recall_pipeline.report.formatting import NAMES, count, figure, listed, no_edge, plain_range
from recall_pipeline.results.types import UNFINISHED, ModelResult, Result
from recall_pipeline.stats.estimates import Interval

_MOST_REFUSALS_IN_FULL = 2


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


def verdict(result: Result) -> str:
    models = result.models
    sentence = _finding(result.leaderboard, result) if result.leaderboard else _without_ranking(result)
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


def _line_of(model_id: str, result: Result) -> ModelResult:
    return next(model for model in result.ranked if model.model == model_id)


def _objections_to(model_id: str, result: Result) -> list[Objection]:
    return objections(_line_of(model_id, result), result)


def _finding(board: Leaderboard, result: Result) -> str:
    best = next((place for place in board.places if place.beats_baseline), None)
    if best is None:
        opening = "Too few rows to tell: no model" if board.detectable_edge is None else "No model"
        if board.has_one_window:
            return f"{opening} beats the baseline of {no_edge(board, result)} on {_rows_of(board.places[0], board)}"
        return f"{opening} beats the baseline on the rows that it can't have seen"
    score = f"{NAMES[board.measure].one} of {figure(board.measure, best.score.value)}"
    against_the_others = _against_the_others(best, board, result)
    return f"{best.model} beats the baseline with {score} on {_rows_of(best, board)}{against_the_others}"


def _rows_of(place: RankedModel, board: Leaderboard) -> str:
    if board.has_one_window:
        return f"the {count(place.rows, 'row')} that no ranked model can have seen"
    return f"{count(place.rows, 'row')} that it can't have seen"


def _some(models: list[str]) -> str:
    return models[0] if len(models) == 1 else count(len(models), "other model")


def _against_the_others(best: RankedModel, board: Leaderboard, result: Result) -> str:
    if best.model in _implausible(result):
        return ", which is too good to be true"
    failed = _objections_to(best.model, result)
    if failed:
        return f", but {listed([objection.clause for objection in failed])}"
    if best.beaten_by:
        return f", but loses to {_some(best.beaten_by)} on the rows that they share"
    if best.tied_with:
        return f", but is tied with {_some(best.tied_with)}"
    if best.not_compared:
        return f", but shares too few rows with {_some(best.not_compared)} to be compared"
    return ", and is clearly the best" if len(board.places) > 1 else ""


def _implausible(result: Result) -> list[str]:
    return [model.model for model in result.ranked if "implausible" in model.warnings]


def _leaks(result: Result) -> list[str]:
    if not _implausible(result):
        return []
    return [
        f"Don't use {listed(_implausible(result))}: no honest forecaster of returns reaches so high an IC. Check that "
        "each return starts after its date, and is not that day's own. Then check the prompts and the cutoff."
    ]


def _about(number: int) -> int:
    """To two significant figures."""
    return int(float(f"{number:.2g}"))


def _use(best: RankedModel, board: Leaderboard, result: Result, refused: list[str]) -> str:
    """The `refused` models have an edge that is not worth using, so they are no rivals."""
    line, beaten_by = _line_of(best.model, result), [model for model in best.beaten_by if model not in refused]
    if not result.yes_no and is_above_any_honest_ic(line.clean):
        # Without returns, the rows may be about something that is easier to foresee than a market.
        sentences = [
            f"Check {best.model} before using it. If the outcomes are market moves, no honest forecaster reaches so "
            "high an IC: look for a label that is known on its own date."
        ]
    elif best.has_stopped:
        sentences = [
            f"Bring {best.model} up to date before using it: it has an edge, but its answers stop on {best.last}."
        ]
    elif beaten_by:
        sentences = [
            f"Wait before using {best.model}: it has an edge, but {listed(beaten_by)} did better on the rows "
            "that they share."
        ]
    else:
        sentences = [f"Use {best.model}.", *caveats(line, result)]
    as_good = [place.model for place in board.with_an_edge if place.model in set(best.tied_with) - set(refused)]
    if as_good:
        sentences.append(f"{listed(as_good)} may be as good.")
    if best.not_compared:
        sentences.append(f"It shares too few rows with {listed(best.not_compared)} to be compared.")
    # A newcomer's own line says this already.
    challengers = {challenge.newcomer for challenge in board.challenges}
    if best is board.places[0] and board.dates_to_separate and not challengers & {best.model, board.places[1].model}:
        more = count(_about(board.dates_to_separate), "more clean date")
        sentences.append(f"About {more} would separate it from {board.places[1].model}, if their gap is real.")
    return " ".join(sentences)


def _refusals(models: list[str], result: Result) -> list[str]:
    """Why each of these is not to be used. Only the first few get their figures here."""
    steps = []
    for model in models[:_MOST_REFUSALS_IN_FULL]:
        reasons = " Also, ".join(objection.reason for objection in _objections_to(model, result))
        steps.append(f"Don't use {model} as it is: {reasons}")
    others = models[_MOST_REFUSALS_IN_FULL:]
    if others:
        steps[-1] += f" Nor use {listed(others)}: report.html has the figures."
    return steps


class _Edges(NamedTuple):
    """Among the models with an edge: the best that is worth using, those that aren't, and which of them stand above
    the best."""

    best: RankedModel | None
    refused: list[str]
    passed_over: list[str]


def _sort_edges(result: Result) -> _Edges:
    places = result.leaderboard.with_an_edge if result.leaderboard else []
    places = [place for place in places if place.model not in _implausible(result)]
    refused = [place.model for place in places if _objections_to(place.model, result)]
    best = next((place for place in places if place.model not in refused), None)
    return _Edges(best, refused, refused[: places.index(best)] if best else refused)


def _choice(board: Leaderboard, result: Result) -> list[str]:
    edges = _sort_edges(result)
    steps = [_use(edges.best, board, result, edges.refused)] if edges.best else []
    steps += _refusals(edges.passed_over, result)
    if not any(place.beats_baseline for place in board.places):
        steps.append(f"Use none of these models yet: none shows an edge in {NAMES[board.measure].plain} on clean rows.")
        if board.detectable_edge is not None:
            steps[-1] += f" An edge under {figure(board.measure, board.detectable_edge)} could hide in so few rows."
    steps += on_the_blend(result)
    steps += [
        f"Check the cutoff of {place.model} before using it: its edge is in the earlier half of its clean rows, as a "
        "leak's would be, and its recall of them was not tested."
        for place in board.places
        if place.is_fading
    ]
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


def next_steps(result: Result) -> list[str]:
    steps = []
    if result.trial:
        steps.append("Run again without --limit. The replies of this trial are kept, and used again.")
    steps += _leaks(result)
    if result.leaderboard:
        steps += _choice(result.leaderboard, result)
    steps += live_steps(result, _sort_edges(result).passed_over[:_MOST_REFUSALS_IN_FULL])
    for kind in ("remembers", "suspect"):
        steps += doubts(kind, result)
    for applies, sentence in _CHORES:
        named = [model.model for model in result.models if applies(model)]
        if named:
            steps.append(sentence.format(listed(named)))
    return steps
