"""A row for each headline, traded from the first open or close after it, on the exchange's calendar."""

import zlib
from dataclasses import dataclass

import numpy as np

from recall_pipeline.errors import InputError
from recall_pipeline.market.gaps import LONGEST_HOLIDAY, gaps, may_have_open_rows
from recall_pipeline.market.options import RowRecipe
from recall_pipeline.market.read_log import ReadLog
from recall_pipeline.market.series import Prices, Series
from recall_pipeline.market.sessions import Sessions
from recall_pipeline.market.subject_rows import SubjectRows, outcomes
from recall_pipeline.market.texts import ALL_SUBJECTS, Texts
from recall_pipeline.market.trades import growth

REPEAT_WITHIN = np.timedelta64(7, "D")
# A subject whose last few days have no open is not expected to have one tomorrow.
_RECENT_OPENS = 5


def require_sessions(prices: Prices, name: str | None) -> Sessions:
    """Return the exchange's sessions, or raise an error unless the prices are daily and were struck at its bells."""
    if not any(series.is_daily for series in prices.series):
        raise InputError("A trade at the next bell needs a price for each trading day. Download daily prices.")
    sessions = prices.sessions
    if sessions is None:
        raise InputError(f"The calendar {name} does not cover the days of the prices.")
    days = np.unique(np.concatenate([series.days for series in prices.series]))
    shut = np.intersect1d(days, sessions.shut_days)
    if len(shut) > max(1, 0.05 * len(days)):
        raise InputError(
            f"The prices have {len(shut):,} days on which {name} was shut, such as {shut[0]}. "
            "Give their own exchange as --calendar."
        )
    if prices.benchmark and prices.benchmark.trades_elsewhere:
        raise InputError(f"The benchmark {prices.benchmark.name} doesn't trade at the bells of {name}. Name another.")
    return sessions


def _at_bells(series: Series, sessions: Sessions) -> tuple[np.ndarray, np.ndarray]:
    """Return the series' level at each bell, NaN where it has none, and each session's place in the series."""
    places = np.searchsorted(series.days, sessions.days).clip(max=len(series.days) - 1)
    opens = np.full(len(places), np.nan) if series.opens is None else series.opens[places]
    levels = np.column_stack([opens, series.levels[places]])
    levels[(series.days[places] != sessions.days) | ~series.is_traded()[places]] = np.nan
    return levels.ravel(), places


def event_rows(prices: Prices, texts: Texts, recipe: RowRecipe, read_log: ReadLog) -> list[SubjectRows]:
    """Return each subject's rows, with one for each of its texts that can be traded.

    A trade that ends after the last price, and may start after it too, gets a row only `with_open_rows`.
    """
    if not prices.series:
        return []
    sessions = require_sessions(prices, recipe.calendar)
    subjects = []
    benchmark = _at_bells(prices.benchmark, sessions) if prices.benchmark else None
    if any(series.opens is None for series in [*prices.series, *filter(None, [prices.benchmark])]):
        read_log.note("Where the prices have no opens, each trade starts at the first close after its text.")
    for place, (series, with_open) in enumerate(zip(prices.series, may_have_open_rows(prices, recipe), strict=True)):
        own = texts.about(series, np.r_[texts.of(ALL_SUBJECTS), texts.of(place)], with_open)
        own = _without_repeats(texts, own, read_log)
        if series.trades_elsewhere:
            read_log.leave_out(len(own), "text(s) of a subject that trades on another exchange", series.name)
        elif len(own) and len(series.days):
            subject = _Subject(series, texts.text[own], texts.moment[own], with_open)
            subjects.append(_subject_rows(subject, prices, sessions, benchmark, recipe, read_log))
    return subjects


def _without_repeats(texts: Texts, own: np.ndarray, read_log: ReadLog) -> np.ndarray:
    """Return the places of these texts in order of time, without those that repeat one within a week."""
    own = own[np.lexsort((texts.moment[own], texts.wording[own]))]
    again = (np.diff(texts.wording[own]) == 0) & (np.diff(texts.moment[own]) <= REPEAT_WITHIN)
    read_log.leave_out(again.sum(), "text(s) repeated within a week")
    own = np.sort(np.delete(own, np.flatnonzero(again) + 1))
    return own[np.argsort(texts.moment[own], kind="stable")]


@dataclass(frozen=True)
class _Subject:
    """A series with its texts and their moments. `with_open` says whether it gets open rows."""

    series: Series
    texts: np.ndarray
    moments: np.ndarray
    with_open: bool


def _priced_bells(series: Series, levels: np.ndarray, sessions: Sessions, with_open: bool) -> np.ndarray:
    """Return whether the series has a price at each bell or, `with_open`, is expected to get one."""
    has_price = ~np.isnan(levels)
    if with_open:
        has_opens = series.opens is not None and not np.isnan(series.opens[-_RECENT_OPENS:]).all()
        is_coming = (sessions.days > series.days[-1]) & (sessions.days <= series.days[-1] + LONGEST_HOLIDAY)
        has_price |= np.column_stack([is_coming & has_opens, is_coming]).ravel()
    return has_price


@dataclass(frozen=True)
class _Trades:
    """A trade for each text. Its entry and exit are places among the bells, of which the even ones are opens."""

    next_bell: np.ndarray
    entries: np.ndarray
    exits: np.ndarray
    is_complete: np.ndarray  # It ends after its entry, and within the calendar.

    def has_known_return(self, series: Series, places: np.ndarray) -> np.ndarray:
        return series.unknown_returns[places[self.entries // 2]] == series.unknown_returns[places[self.exits // 2]]

    def returns(self, series: Series, levels: np.ndarray, places: np.ndarray) -> np.ndarray:
        """Return each trade's return in a series, or NaN. `levels` and `places` are from `_at_bells`."""
        returns = growth(series, levels[self.entries], levels[self.exits])
        return np.where(self.has_known_return(series, places), returns, np.nan)


def _trades(series: Series, sessions: Sessions, has_price: np.ndarray, moments: np.ndarray, horizon: int) -> _Trades:
    """Enter at the first bell after each moment, and leave `horizon` closes later. `has_price` is for each bell."""
    last_bell = len(sessions.bells) - 1
    next_bell = np.searchsorted(sessions.bells, moments, "right")
    entries = next_bell.clip(max=last_bell)
    waits_for_close = (entries % 2 == 0) & ~has_price[entries]
    entries[waits_for_close] += 1
    first_close = np.where(entries % 2 == 0, entries + 1, entries + 2)
    exits = first_close + 2 * (horizon - 1)
    if series.delisted:
        # A delisting ends every trade that is still open.
        exits = np.minimum(exits, 2 * np.searchsorted(sessions.days, series.days[-1]) + 1)
    is_complete = (exits <= last_bell) & (exits > entries)
    return _Trades(next_bell, entries, exits.clip(max=last_bell), is_complete)


def _event_columns(
    name: str, texts: np.ndarray, moments: np.ndarray, entries: np.ndarray, sessions: Sessions
) -> dict[str, np.ndarray]:
    """Return the columns that event rows have beyond, or instead of, those of other rows."""
    published = np.datetime_as_string(moments, timezone="UTC").astype(object)
    ids = [f"{name} {time} {zlib.crc32(text.encode()):08x}" for time, text in zip(published, texts, strict=True)]
    return {
        "id": np.array(ids, object),
        "text": texts,
        "published": published,
        "entry": np.array(["open", "close"], object)[entries % 2],
        "deadline": sessions.spelled_bells[entries],
    }


def _subject_rows(
    subject: _Subject,
    prices: Prices,
    sessions: Sessions,
    benchmark: tuple[np.ndarray, np.ndarray] | None,
    recipe: RowRecipe,
    read_log: ReadLog,
) -> SubjectRows:
    series, moments = subject.series, subject.moments
    levels, places = _at_bells(series, sessions)
    has_price = _priced_bells(series, levels, sessions, subject.with_open)
    last_priced = series.days[-1]
    if benchmark and prices.benchmark:
        has_price &= _priced_bells(prices.benchmark, benchmark[0], sessions, subject.with_open)
        last_priced = min(last_priced, prices.benchmark.days[-1])
    trades = _trades(series, sessions, has_price, moments, recipe.horizon)
    days, ends = sessions.days[trades.entries // 2], sessions.days[trades.exits // 2]
    is_open = subject.with_open & (ends > last_priced) & has_price[trades.entries]
    is_open &= trades.next_bell < len(sessions.bells)
    kept = days >= np.datetime64(recipe.start) if recipe.start else np.ones(len(days), bool)

    def keep_only(which: np.ndarray, why: str) -> None:
        lost = kept & ~which
        if lost.any():
            read_log.leave_out(lost.sum(), why, f"{series.name} at {moments[lost.argmax()]}Z")
        kept[lost] = False

    priced = trades.is_complete & trades.has_known_return(series, places)
    priced &= ~np.isnan(levels[trades.entries] + levels[trades.exits]) & (moments >= sessions.days[0])
    if benchmark or not series.goes_below_zero:
        priced &= ~np.isnan(trades.returns(series, levels, places))
    keep_only(priced | is_open, "text(s) with no price at the start or the end of the trade")
    # The last close before the text, which a model that reads it at once would know.
    session = trades.next_bell // 2 - 1
    latest = np.searchsorted(series.days, sessions.days[session.clip(0, len(sessions.days) - 1)], "right") - 1
    if recipe.history:
        segment = np.r_[0, np.cumsum(gaps(series, prices.weekdays, recipe))]
        first = latest - recipe.history + 1
        unbroken = segment[first.clip(0)] == segment[places[trades.entries // 2]]
        keep_only((session >= 0) & (first >= 0) & unbroken, f"text(s) with fewer than {recipe.history} recent closes")
        # The prompt would be reworded once that close arrives.
        lacks_close = is_open & (sessions.days[session] > series.days[-1])
        keep_only(~lacks_close, "text(s) that follow a close which the prices don't have yet")
    market = None
    if benchmark and prices.benchmark:
        market = trades.returns(prices.benchmark, *benchmark)
        keep_only(~np.isnan(market) | is_open, "text(s) for which the benchmark has no return")
        market = market[kept]

    entries, exits, texts = trades.entries[kept], trades.exits[kept], subject.texts[kept]
    directions, returns = outcomes(series, places[entries // 2], levels[entries], levels[exits], recipe, market)
    text_ranges = np.arange(len(texts))[:, None] + [0, 1]
    extras = _event_columns(series.name, texts, moments[kept], entries, sessions)
    # The trade starts at the deadline, so all of its return could be earned.
    extras["tradable_return"] = np.where(is_open[kept], np.nan, returns)
    ends = np.where(is_open, np.datetime64("NaT", "D"), ends)
    return SubjectRows(series, days[kept], ends[kept], latest[kept], directions, returns, texts, text_ranges, extras)
