"""When a trade in a series ends, and what it earns from its entry or from the first open after that."""

import numpy as np

from recall_pipeline.market.read_log import ReadLog
from recall_pipeline.market.series import Prices, Series, weekdays_of
from recall_pipeline.market.sessions import Sessions
from recall_pipeline.tables.dates import NO_DAY

# Enough daily values to show on which weekdays a subject trades.
_RECENT_VALUES = 15


def coming_days(series: Series, sessions: Sessions | None, count: int) -> np.ndarray:
    """Return the next days on which the series is expected to trade: by its sessions, or by its recent weekdays."""
    last = series.days[-1]
    known = sessions.days[sessions.days > last][:count] if sessions and sessions.days[0] <= last else series.days[:0]
    recent = set(weekdays_of(series.days[series.is_traded()][-_RECENT_VALUES:]).tolist())
    usual = {0, 1, 2, 3} if 6 in recent else {0, 1, 2, 3, 4}
    trades_on = [weekday in usual | recent for weekday in range(7)]
    offsets = np.arange(1, count - len(known) + 1)
    return np.r_[known, np.busday_offset(known[-1] if len(known) else last, offsets, "backward", trades_on)]


def trading_days(series: Series, sessions: Sessions | None, count_ahead: int, with_missing: bool) -> np.ndarray:
    """Return the days that a daily series' horizon counts, and so many that are still to come.

    A halted day counts, and a padded weekend or holiday doesn't. `with_missing` counts the sessions that it lacks too.
    """
    is_shut = np.isin(series.days, sessions.shut_days) if sessions else ~np.is_busday(series.days)
    days = series.days[series.is_traded() | ~is_shut]
    if sessions and with_missing:
        days = np.union1d(days, sessions.days[(sessions.days > series.days[0]) & (sessions.days < series.days[-1])])
    return np.r_[days, coming_days(series, sessions, count_ahead)]


def exit_places(series: Series, due: np.ndarray) -> np.ndarray:
    """Return the place of the close that ends each trade, given the day on which it is due to end.

    It is -1 where that day has no traded close. A delisting ends each trade that has found none before it.
    """
    traded = np.flatnonzero(series.is_traded())
    if not len(traded):
        return np.full(len(due), -1)
    places = traded[np.searchsorted(series.days[traded], due).clip(max=len(traded) - 1)]
    is_delisting = series.delisted & (places == len(series.days) - 1)
    return np.where((series.days[places] == due) | is_delisting, places, -1)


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
    traded = series.days[series.is_traded()]
    entry_days = np.r_[traded, NO_DAY][np.searchsorted(traded, days, "right")]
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
