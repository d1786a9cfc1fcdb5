"""What a trade in a series earned between two days, and from the first open at which it could have started."""

import numpy as np

from recall_pipeline.market.read_log import ReadLog
from recall_pipeline.market.series import Prices, Series
from recall_pipeline.tables.dates import NO_DAY


def growth(series: Series, entry_levels: np.ndarray, exit_levels: np.ndarray) -> np.ndarray:
    """Return the simple returns between levels: NaN from a level of 0, and throughout a series that goes below it."""
    if series.goes_below_zero:
        return np.full(len(entry_levels), np.nan)
    return np.divide(exit_levels, entry_levels, out=np.full(len(entry_levels), np.nan), where=entry_levels > 0) - 1


def rounded(returns: np.ndarray) -> np.ndarray:
    """Return the returns to eight places, with 0.0 for -0.0."""
    return np.round(returns, 8) + 0.0


def returns_between(
    series: Series, entry_days: np.ndarray, exit_days: np.ndarray, at_open: np.ndarray | bool = False
) -> np.ndarray:
    """Return the return from each entry day's close, or `at_open` from its open, to each exit day's close.

    It is NaN where the series lacks either price, or a return between them.
    """
    if not len(series.days):
        return np.full(len(entry_days), np.nan)
    entries, exits = series.places_of(entry_days), series.places_of(exit_days)
    opens = np.nan if series.opens is None else series.opens[entries]
    returns = growth(series, np.where(at_open, opens, series.levels[entries]), series.levels[exits])
    is_known = (entries >= 0) & (exits >= entries) & (series.unknown_returns[entries] == series.unknown_returns[exits])
    return np.where(is_known, returns, np.nan)


def excess_returns(
    series: Series, benchmark: Series | None, entry_days: np.ndarray, exit_days: np.ndarray, at_open: np.ndarray | bool
) -> np.ndarray:
    """Return `returns_between`, less any benchmark's between the same two bells."""
    returns = returns_between(series, entry_days, exit_days, at_open)
    if benchmark:
        returns = returns - returns_between(benchmark, entry_days, exit_days, at_open)
    return rounded(returns)


def tradable_returns(series: Series, benchmark: Series | None, days: np.ndarray, exit_days: np.ndarray) -> np.ndarray:
    """Return the return from the first open after each of `days` to the exit's close, or NaN where it is unknown.

    `series` must have all its days, and not only each week's last, since a week is entered at its first open.
    """
    entry_days = np.r_[series.days, NO_DAY][np.searchsorted(series.days, days, "right")]
    return excess_returns(series, benchmark, entry_days, exit_days, at_open=True)


def has_tradable_returns(prices: Prices, read_log: ReadLog) -> bool:
    """Return whether any subject has the opens that a `tradable_return` needs, and note those that are lacking."""
    without = [series.name for series in prices.series if series.opens is None]
    if len(without) == len(prices.series):
        return False
    if prices.benchmark and prices.benchmark.opens is None:
        read_log.note(f"No row has a tradable_return, since the benchmark {prices.benchmark.name} has no opens.")
        return False
    if without:
        read_log.note_count(len(without), "subject(s) with no opens", without[0], "Their tradable_return is blank.")
    return True
