"""The trade that follows a dated signal in one series, under the same rules as a row of `rows`.

A signal with only a day is entered at that day's close, as a step is. It is known only at the end of that day, so its
tradable return starts at the next open. A signal with a time, or of a day when the market was shut, is entered at the
first price after it, as an event is.
"""

from dataclasses import dataclass, fields

import numpy as np

from recall_pipeline.market.gaps import LONGEST_HOLIDAY, gaps, is_current
from recall_pipeline.market.options import RowRecipe
from recall_pipeline.market.series import Prices, Series
from recall_pipeline.market.trades import excess_returns, exit_places, tradable_returns, trading_days
from recall_pipeline.tables.dates import NO_DAY


@dataclass(frozen=True)
class Signals:
    """`moments` says in UTC when each signal was known, and `last_days` by when its trade is to end, or NaT."""

    days: np.ndarray
    moments: np.ndarray
    last_days: np.ndarray
    is_at_open: np.ndarray  # Its file says that it is entered at its day's open.

    def at(self, places: np.ndarray) -> "Signals":
        return Signals(*(getattr(self, field.name)[places] for field in fields(self)))


@dataclass(frozen=True)
class SignalTrades:
    """A trade for each signal. One that is neither open nor has a return can't be made."""

    entry_days: np.ndarray
    at_open: np.ndarray
    exit_days: np.ndarray
    returns: np.ndarray
    tradable_returns: np.ndarray
    is_open: np.ndarray
    bells: np.ndarray  # The first bell after the signal, in UTC, or NaT with no calendar.
    latest: np.ndarray  # The place in the series of the last close that was known, or -1.


def _day_at(days: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Return the day at each place, or NaT outside them."""
    return np.where((places >= 0) & (places < len(days)), days[places.clip(0, len(days) - 1)], NO_DAY)


def _entries_by_day(series: Series, steps: np.ndarray, signals: Signals) -> tuple[np.ndarray, np.ndarray]:
    """Return each trade's first day, and whether that day's open follows the signal."""
    entry_days = _day_at(steps, np.searchsorted(steps, signals.days))
    if series.is_daily:
        return entry_days, (entry_days > signals.days) | signals.is_at_open
    # A month's last close may precede its last day by a weekend. A long bar's open is too early for any other signal.
    before = steps[(np.searchsorted(steps, signals.days, "right") - 1).clip(0)]
    only_a_weekend_since = np.busday_count(before + 1, signals.days + 1) == 0
    return np.where(only_a_weekend_since, before, entry_days), np.zeros(len(entry_days), bool)


def _has_opens(series: Series | None, days: np.ndarray) -> np.ndarray:
    """Return whether the series has an open on each day, or may still get one. No benchmark lacks none."""
    if series is None or series.opens is None:
        return np.full(len(days), series is None)
    places = series.places_of(days)
    return (places < 0) | ~np.isnan(series.opens[places])


def _is_unbroken(
    series: Series, entries: np.ndarray, exits: np.ndarray, prices: Prices, recipe: RowRecipe
) -> np.ndarray:
    """Return whether each trade has a traded price at both ends, and no gap between them."""
    segment = np.r_[0, np.cumsum(gaps(series, prices.weekdays, recipe))]
    return (entries >= 0) & (exits >= 0) & series.is_traded()[entries] & (segment[entries] == segment[exits])


def signal_trades(series: Series, signals: Signals, has_times: bool, prices: Prices, recipe: RowRecipe) -> SignalTrades:
    """Return the trades of these signals. With `has_times`, the series must follow the prices' calendar."""
    sessions, benchmark, steps = prices.sessions_of(series), prices.benchmark, series.days
    if series.is_daily:
        steps = trading_days(series, sessions, recipe.horizon + LONGEST_HOLIDAY, with_missing=not recipe.max_gap)
    if has_times and sessions:
        next_bells = np.searchsorted(sessions.bells, signals.moments, "right")
        entry_days, at_open = _day_at(sessions.days, next_bells // 2), next_bells % 2 == 0
    else:
        entry_days, at_open = _entries_by_day(series, steps, signals)
    if sessions and not has_times:
        # A future's Monday opens on Sunday evening, before a signal of that Sunday is known.
        opening_bells = _day_at(sessions.bells, 2 * np.searchsorted(sessions.days, entry_days))
        at_open &= signals.is_at_open | (opening_bells > signals.moments)
    at_open &= _has_opens(series, entry_days) & _has_opens(benchmark, entry_days)
    follows_signal = has_times | at_open | (entry_days > signals.days)

    # From an open, that day's close is the horizon's first.
    by_horizon = _day_at(steps, np.searchsorted(steps, entry_days) + recipe.horizon - at_open.astype(int))
    by_last_day = _day_at(steps, np.searchsorted(steps, signals.last_days, "right") - 1)
    by_last_day = np.where(signals.last_days > steps[-1] + 2, NO_DAY, by_last_day)
    due = np.where(np.isnat(signals.last_days), by_horizon, by_last_day)
    exits = exit_places(series, due)
    exit_days = _day_at(series.days, exits)
    in_range = signals.days >= series.days[0]
    is_made = in_range & ((exit_days > entry_days) | (at_open & (exit_days == entry_days)))
    is_made &= _is_unbroken(series, series.places_of(entry_days), exits, prices, recipe)
    if series.is_daily:
        is_made &= entry_days - signals.days <= np.timedelta64(recipe.max_gap or LONGEST_HOLIDAY, "D")
    returns = np.where(is_made, excess_returns(series, benchmark, entry_days, exit_days, at_open), np.nan)

    last_priced = min(series.days[-1], benchmark.days[-1]) if benchmark else series.days[-1]
    is_open = in_range & np.isnan(returns) & ~(due <= last_priced) & is_current(series, prices, recipe)
    known_days, bells = entry_days, np.full(len(due), "NaT", "M8[s]")
    if sessions:
        # A future's next session opens on the evening of the signal's own day.
        last_opened = _day_at(sessions.days, np.searchsorted(sessions.bells[::2], signals.moments, "right") - 1)
        known_days = np.fmax(entry_days, last_opened)
        own_bells = 2 * np.searchsorted(sessions.days, entry_days) + np.where(at_open, 0, 1)
        bells = _day_at(sessions.bells, np.where(follows_signal, own_bells, 2 * sessions.next_after(entry_days)))
    tradable = np.where(follows_signal, returns, tradable_returns(series, benchmark, known_days, exit_days))
    latest = np.searchsorted(series.days, np.where(follows_signal, entry_days - 1, entry_days), "right") - 1
    entry_days = np.where(np.isnat(entry_days), signals.days, entry_days)
    return SignalTrades(entry_days, at_open, exit_days, returns, tradable, is_open, bells, latest)


def neighbouring_returns(series: Series, trades: SignalTrades, prices: Prices) -> dict[str, np.ndarray]:
    """Return each trade's return, and those that a backtest may have joined in its place, by their descriptions."""
    entries, exits = series.places_of(trades.entry_days), series.places_of(trades.exit_days)

    def shifted(entry_shift: int, exit_shift: int, at_open: bool) -> np.ndarray:
        days = _day_at(series.days, entries + entry_shift), _day_at(series.days, exits + exit_shift)
        return excess_returns(series, prices.benchmark, *days, at_open)

    return {
        "the same return": trades.returns,
        "the return from the next open, which could be traded": shifted(1, 0, True),
        "the return 1 step later": shifted(1, 1, False),
        "the return 2 steps later": shifted(2, 2, False),
        "the return from the open of the signal's own day, before it was known": shifted(0, -1, True),
        "the return 1 step earlier, from before the signal was known": shifted(-1, -1, False),
        "the return 2 steps earlier, from before the signal was known": shifted(-2, -2, False),
    }
