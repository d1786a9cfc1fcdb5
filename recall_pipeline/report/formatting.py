"""How the reports spell numbers, measures and what a signal is compared with."""

from collections.abc import Sequence
from typing import NamedTuple

from recall_pipeline.analysis.resemblance import Resemblance
from recall_pipeline.metrics.portfolio import MAX_SHARPE
from recall_pipeline.ranking.board import Leaderboard
from recall_pipeline.results.analysis_types import Residual
from recall_pipeline.results.types import Result
from recall_pipeline.stats.estimates import Interval

NONE = "n/a"
# A figure from fewer rows than this is mostly chance, so the reports leave it out.
ROWS_WORTH_QUOTING = 30
TOO_FEW = "too few rows"
DIRECTION_WORDS = {1: "up", 0: "flat", -1: "down"}
_FROM_PAST_RETURNS = ["reversal", "momentum"]


def percent(share: float | None) -> str:
    return NONE if share is None else f"{share:z.1%}"


def percent_range(interval: Interval | None) -> str:
    if interval is None:
        return NONE
    return f"{interval.value:.1%} ({100 * interval.lo:.1f} to {100 * interval.hi:.1f})"


def points_range(interval: Interval) -> str:
    return f"{100 * interval.value:+z.1f} ({100 * interval.lo:+z.1f} to {100 * interval.hi:+z.1f})"


def plain(value: float | None, decimals: int = 2) -> str:
    return NONE if value is None else f"{value:z.{decimals}f}"


def middle(interval: Interval | None, decimals: int = 2) -> str:
    return plain(interval.value if interval else None, decimals)


def plain_range(interval: Interval | None, decimals: int = 2) -> str:
    if interval is None:
        return NONE
    if interval.hi >= MAX_SHARPE:
        return f"{plain(interval.value, decimals)} (too few dates)"
    return f"{plain(interval.value, decimals)} ({plain(interval.lo, decimals)} to {plain(interval.hi, decimals)})"


def dollars(amount: float | None) -> str:
    return NONE if amount is None else f"${amount:,.2f}" if amount >= 0.1 or not amount else f"${amount:.4f}"


def listed(names: Sequence[str], most: int = 4, conjunction: str = "and") -> str:
    names = [*names[: most - 1], f"{len(names) - most + 1} more"] if len(names) > most else names
    return f" {conjunction} ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def uncapitalised(sentence: str) -> str:
    return sentence[:1].lower() + sentence[1:]


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


class MeasureName(NamedTuple):
    heading: str
    plain: str
    one: str
    decimals: int = 3


NAMES = {
    "ic": MeasureName("IC", "IC", "an IC"),
    "timing": MeasureName("Timing IC", "timing", "a timing IC"),
    "sharpe": MeasureName("Sharpe", "Sharpe ratio", "a Sharpe ratio", 2),
    "accuracy": MeasureName("Accuracy", "accuracy", "an accuracy"),
    "brier": MeasureName("Brier score", "Brier score", "a Brier score"),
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


def return_range(interval: Interval | None, decimals: int = 1) -> str:
    if interval is None:
        return NONE
    return f"{interval.value:z.{decimals}%} ({100 * interval.lo:z.{decimals}f} to {100 * interval.hi:z.{decimals}f})"


def _bps(value: float) -> str:
    return f"{value:z,.0f}" if abs(value) >= 100 else f"{value:z.1f}"


def basis_points(interval: Interval | None) -> str:
    return NONE if interval is None else f"{_bps(interval.value)} bps ({_bps(interval.lo)} to {_bps(interval.hi)})"


def taken_out(residual: Residual) -> str:
    """Such as "value, sector, reversal and momentum". Empty if nothing was taken out."""
    names = list(residual.columns)
    if residual.has_past_returns:
        is_ambiguous = any(name.lower() in _FROM_PAST_RETURNS for name in names)
        names += ["past returns"] if is_ambiguous else _FROM_PAST_RETURNS
    return listed(names, 6) if names else ""


def likeness(found: Resemblance) -> str:
    """What a signal with this resemblance is like, such as "momentum of the past year"."""
    is_positive = found.correlation.value > 0
    if found.kind == "groups":
        return f"a bet on {found.name}"
    if found.kind == "past return":
        return f"momentum of {found.name}" if is_positive else f"reversal of {found.name}"
    return found.name if is_positive else f"the opposite of {found.name}"
