"""Numbers as the reports spell them."""

from collections.abc import Sequence

from recall_pipeline.metrics.portfolio import MAX_SHARPE
from recall_pipeline.stats.estimates import Interval

NONE = "n/a"
# A figure from fewer rows than this is mostly chance, so the reports leave it out.
ROWS_WORTH_QUOTING = 30
TOO_FEW = "too few rows"
DIRECTION_WORDS = {1: "up", 0: "flat", -1: "down"}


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


def listed(names: Sequence[str], most: int = 4) -> str:
    names = [*names[: most - 1], f"{len(names) - most + 1} more"] if len(names) > most else names
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
