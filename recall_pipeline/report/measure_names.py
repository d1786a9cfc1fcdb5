"""How the reports name and spell what models are ranked by."""

from typing import NamedTuple

from recall_pipeline.ranking.board import Leaderboard
from recall_pipeline.report.formatting import DIRECTION_WORDS, percent, percent_range, plain, plain_range
from recall_pipeline.results.types import Result
from recall_pipeline.stats.estimates import Interval


class Name(NamedTuple):
    heading: str
    plain: str
    one: str
    decimals: int = 3


NAMES = {
    "ic": Name("IC", "IC", "an IC"),
    "timing": Name("Timing IC", "timing", "a timing IC"),
    "sharpe": Name("Sharpe", "Sharpe ratio", "a Sharpe ratio", 2),
    "accuracy": Name("Accuracy", "accuracy", "an accuracy"),
    "brier": Name("Brier score", "Brier score", "a Brier score"),
}


def figure(measure: str, value: float) -> str:
    return percent(value) if measure == "accuracy" else plain(value, NAMES[measure].decimals)


def figure_range(measure: str, interval: Interval) -> str:
    return percent_range(interval) if measure == "accuracy" else plain_range(interval, NAMES[measure].decimals)


def word(direction: int, result: Result) -> str:
    return {1: "yes", -1: "no"}.get(direction, "flat") if result.yes_no else DIRECTION_WORDS[direction]


def no_edge(board: Leaderboard, result: Result) -> str:
    score = figure(board.measure, board.to_beat)
    if board.measure == "accuracy":
        return f'always saying "{word(board.baseline_direction, result)}" ({score})'
    if board.measure == "brier":
        return f"always stating the base rate ({score})"
    return (
        f"holding one position throughout (Sharpe {score})"
        if board.to_beat
        else f"no skill ({NAMES[board.measure].one} of 0)"
    )
