"""The tables that compare the models: their leaderboards, their backtests and what their replies cost."""

from recall_pipeline.backends.registry import kind_with_label
from recall_pipeline.ranking.board import Leaderboard, RankedModel, Scores
from recall_pipeline.report.formatting import (
    NAMES,
    ROWS_WORTH_QUOTING,
    TOO_FEW,
    count,
    dollars,
    figure,
    figure_range,
    middle,
    percent,
    plain,
    plain_range,
)
from recall_pipeline.report.tables.tables import TextTable, has_enough_clean_rows, label, naive_order, table_of
from recall_pipeline.results.types import ModelResult, Result


def _ranks(board: Leaderboard, models: list[str]) -> str:
    """With three or more ranks in a row given as a range."""
    runs: list[list[int]] = []
    for rank, place in enumerate(board.places, 1):
        if place.model not in models:
            continue
        if runs and runs[-1][-1] == rank - 1:
            runs[-1].append(rank)
        else:
            runs.append([rank])
    return ", ".join(f"{run[0]}–{run[-1]}" if len(run) > 2 else ", ".join(map(str, run)) for run in runs)


def _ties(board: Leaderboard, place: RankedModel) -> str:
    if 1 < len(place.tied_with) == len(board.places) - 1:
        return "all"
    return _ranks(board, place.tied_with)


def window(result: Result) -> str:
    board = result.leaderboard
    assert board
    if board.has_one_window:
        dates = count(board.dates, "date")
        text = f"The ranking uses {board.rows:,} of the {result.rows:,} rows, on {dates} after {board.after}. "
    else:
        text = "Each model is judged on its own clean rows, and each pair is compared on the rows that both have. "
    if result.cost_bps and result.has_returns:
        text += f"The Sharpe ratios are after costs of {result.cost_bps:g} bps. "
    raced = [model.assessment.race for model in result.ranked if model.assessment and model.assessment.race]
    if raced and raced[0].share < 1:
        text += f"To fit the budget, the race used only about {raced[0].share:.0%} of the dates. "
    if result.undated_rows:
        text += f"{count(result.undated_rows, 'undated row')} count as a date each. "
    most = count(max(place.rows for place in board.places), "row")
    if board.detectable_edge is None:
        return f"{text}No edge of any size can be detected on {most}."
    edge = f"{figure(board.measure, board.detectable_edge)} in {NAMES[board.measure].plain}"
    return f"{text}On {most}, a true edge of {edge} would be shown four times in five, and a smaller one less often."


def _period(place: RankedModel) -> str:
    return f"{place.first} to {place.last}" if place.first else ""


def _buy_and_hold(scores: Scores) -> str:
    held = scores.portfolio.buy_and_hold if scores.portfolio else None
    return middle(held.sharpe if held else None)


def _leaderboard_cells(model: ModelResult, board: Leaderboard, result: Result) -> dict[str, str]:
    clean = model.clean or Scores(0, None, None, None)
    assert model.memory and model.rank
    place, heading = board.places[model.rank - 1], NAMES[board.measure].heading
    tradable = model.analysis.tradable if model.analysis else None
    beside = {
        "IC": middle(clean.ic, 3),
        "Sharpe": middle(clean.sharpe),
        "Tradable Sharpe": middle(tradable.costs.net_sharpe if tradable and tradable.costs else None),
        "Buy-and-hold Sharpe": _buy_and_hold(clean),
        "Accuracy": percent(model.clean_acc.value if model.clean_acc else None),
        "Brier score": plain(model.brier if result.yes_no else None, 3),
    }
    return {
        "Rank": str(model.rank),
        "Model": label(model),
        f"{heading} (95%)": figure_range(board.measure, place.score),
        "Edge": "shown" if place.beats_baseline else "not shown",
        "Advice": advice_on(model),
        "Memory": model.memory.verdict,
        "Tied with": _ties(board, place),
        **{name: text for name, text in beside.items() if name != heading},
        "Rows": f"{place.rows:,}",
    }


def advice_on(model: ModelResult) -> str:
    if model.recommended:
        return "recommended"
    if model.failures:
        return f"fails {', '.join(model.failures)}"
    return "fails no check" if model.has_edge else ""


def leaderboard(result: Result, models: list[ModelResult] | None = None) -> list[TextTable]:
    """Return the leaderboard of these ranked models, or of them all."""
    board = result.leaderboard
    if not board:
        return []
    lines = [_leaderboard_cells(model, board, result) for model in models or result.ranked]
    note = window(result)
    if any(model.assessment and (model.assessment.coverage or 0) < 1 for model in result.ranked):
        note += " Accuracy counts a row with no position as wrong."
    return table_of("Leaderboard, on clean rows", lines, note)


def ranked_rows(result: Result) -> list[TextTable]:
    """Return the figures that the leaderboard has no room for."""
    board = result.leaderboard
    if not board:
        return []
    lines = []
    for model, place in zip(result.ranked, board.places, strict=True):
        is_quoted = board.measure != "timing" and place.dates >= ROWS_WORTH_QUOTING
        lines.append(
            {
                "Model": model.model,
                "Period": _period(place),
                "Coverage": percent(model.assessment.coverage if model.assessment else None),
                "Timing IC (95%)": plain_range(model.clean.timing if model.clean and is_quoted else None),
                "Not compared with": _ranks(board, place.not_compared),
            }
        )
    if result.yes_no:
        note = (
            "Coverage is the share of its rows with a yes or a no. Accuracy counts a blank or an even chance as wrong."
        )
    else:
        note = "Coverage is the share of all its rows with a position. Accuracy counts no position as wrong."
    return table_of("What each model is ranked on", lines, note)


def narrow_leaderboard(result: Result) -> list[TextTable]:
    """Return the leaderboard in the two columns that the Dagster UI has room for."""
    board = result.leaderboard
    if not board:
        return []
    heading = f"Model: {NAMES[board.measure].heading} (95%)"
    lines = [
        {
            heading: f"{model.rank}. {label(model)}: {figure_range(board.measure, place.score)}",
            "Memory": model.memory.verdict if model.memory else "",
        }
        for model, place in zip(result.ranked, board.places, strict=True)
    ]
    return table_of("Leaderboard, on clean rows", lines)


def others(result: Result, besides: list[ModelResult]) -> list[TextTable]:
    lines = [
        {
            "Model": label(model),
            "Standing": f"ranked {model.rank}" if model.rank else f"{model.status}: {model.reason}",
            "Clean IC (95%)": plain_range(model.clean.ic if model.clean and has_enough_clean_rows(model) else None, 3),
            "Memory": model.memory.verdict if model.memory else "",
        }
        for model in result.models
        if model.model not in {shown.model for shown in besides}
    ]
    return table_of("The other models" if result.ranked else "Why no model is ranked", lines)


def provisional(result: Result) -> list[TextTable]:
    board = result.provisional
    if not board:
        return []
    masks = {model.model: model.memory.mask.status for model in result.models if model.memory and model.memory.mask}
    lines = [
        {
            "Order": str(order),
            "Model": place.model,
            f"Masked {NAMES[board.measure].plain} (95%)": (
                figure_range(board.measure, place.score) if place.rows >= ROWS_WORTH_QUOTING else TOO_FEW
            ),
            "Tied with": _ties(board, place),
            "Rows": f"{place.rows:,}",
            "Mask": masks.get(place.model, ""),
        }
        for order, place in enumerate(board.places, 1)
    ]
    note = (
        "The models are compared on the whole history with subjects and dates hidden, so that a new one meets the "
        "others at once. They may have seen these rows unmasked, so this is no ranking. An unchecked mask may leak."
    )
    return table_of("Provisional leaderboard, on masked rows", lines, note)


def _traded(name: str, rows: str, scores: Scores, is_quoted: bool) -> dict[str, str]:
    book = scores.portfolio
    traded = f"; {scores.traded_rows:,} in the portfolio" if book and scores.traded_rows != scores.rows else ""
    figures = {
        "IC (95%)": plain_range(scores.ic, 3),
        "Sharpe (95%)": plain_range(scores.sharpe),
        "Buy-and-hold Sharpe": _buy_and_hold(scores),
        "Return a year": percent(book.annual_return if book else None),
        "Drawdown": percent(book.drawdown if book else None),
        "Turnover": plain(book.turnover if book else None),
    }
    if not is_quoted:
        figures = dict.fromkeys(figures, "") | {"IC (95%)": TOO_FEW}
    return {"Model": name, "Rows": f"{rows} ({scores.rows:,}{traded})", **figures}


def backtests(result: Result) -> list[TextTable]:
    lines = []
    for model in naive_order(result):
        unchecked = model.memory and model.memory.mask and model.memory.mask.status == "unchecked"
        kinds = {
            "all": model.all_rows,
            "clean": model.clean,
            "all, masked but unchecked" if unchecked else "all, masked": model.masked,
            "all, discounted": model.discounted,
        }
        given = [(rows, scores) for rows, scores in kinds.items() if scores]
        for number, (rows, scores) in enumerate(given):
            if rows == "clean":
                is_quoted = has_enough_clean_rows(model)
            else:
                is_quoted = bool(model.rank) or scores.rows >= ROWS_WORTH_QUOTING
            lines.append(_traded("" if number else model.model, rows, scores, is_quoted))
    note, title = "In the order of a naive backtest on all rows.", "The backtest, and what is left of it"
    if any(model.live and model.live.rows for model in result.models):
        title = "The backtest and the live rows together"
        note += " The live record above gives the two apart."
    if any(model.masked for model in result.models):
        note += " Where a mask holds, the masked line is the estimate of the whole history without memory."
    if result.has_returns:
        note += (
            " The weights of bets that are entered together follow their ranks, with no net exposure and a gross of 1."
            if result.across_subjects
            else " The position is the signal's sign, and buy-and-hold is long on all the same rows."
        )
        if result.horizon > 1:
            note += f" A position is usually held over {result.horizon} entries, which share the capital."
        note += " Turnover is what is bought and sold at each rebalancing, as a multiple of the capital. "
        note += (
            f"It is charged {result.cost_bps:g} bps."
            if result.cost_bps
            else "No trading costs are charged (cost_bps = 0)."
        )
    return table_of(title, lines, note)


def costs(result: Result) -> list[TextTable]:
    hosted = [model for model in result.scored if kind_with_label(model.provider).is_billed]
    lines = [
        {
            "Model": label(model),
            "Provider": model.provider,
            "Cost": dollars(cost) if cost is not None else "no price known",
        }
        for model in hosted
        for cost in [model.assessment.cost_usd if model.assessment else None]
    ]
    return table_of(
        "What the replies cost", lines, "Of all the replies that this report uses, whenever they were bought."
    )
