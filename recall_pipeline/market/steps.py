"""A row for each day, week or month. A prompt holds nothing later than its own date, and no label spans a gap."""

import numpy as np
import pandas as pd

from recall_pipeline.errors import InputError
from recall_pipeline.market.gaps import LONGEST_HOLIDAY, LONGEST_STEP, gaps, may_have_open_rows, period_numbers
from recall_pipeline.market.options import RowRecipe
from recall_pipeline.market.prices.bar_dates import weekdays_of
from recall_pipeline.market.read_log import ReadLog
from recall_pipeline.market.series import Prices, Series
from recall_pipeline.market.sessions import Sessions, days_covered
from recall_pipeline.market.subject_rows import SubjectRows, outcomes
from recall_pipeline.market.texts import ALL_SUBJECTS, Texts
from recall_pipeline.market.trades import growth, has_tradable_returns, returns_between, tradable_returns

# Enough daily values to show whether a subject trades at weekends.
_RECENT_VALUES = 15


def step_rows(prices: Prices, texts: Texts | None, recipe: RowRecipe, read_log: ReadLog) -> list[SubjectRows]:
    """Return each subject's rows, with one for each step that has enough history.

    A step whose outcome is still to come gets a row only `with_open_rows`.
    """
    shared = np.zeros(0, int)
    if texts is not None:
        # No prompt can use more of a day's shared texts, and every subject would have to sort them.
        shared = texts.of(ALL_SUBJECTS)
        shared = shared[_latest_once(texts.day[shared].astype(int), texts.wording[shared], recipe.max_texts, read_log)]
    closest = min((series.spacing for series in prices.series), default=1)
    if recipe.every in LONGEST_STEP and closest > (recipe.max_gap or LONGEST_STEP[recipe.every]):
        raise InputError(
            f"The values are usually {closest:g} days apart, which is longer than a step. "
            "Give a longer --every or --max-gap, or --every row."
        )
    sessions = _sessions(prices, recipe.calendar)
    with_tradable = has_tradable_returns(prices, read_log)
    subjects = []
    for place, (series, with_open) in enumerate(zip(prices.series, may_have_open_rows(prices, recipe), strict=True)):
        own = None if texts is None else (texts, np.r_[shared, texts.about(series, texts.of(place))])
        rows = _subject_rows(_closes(series, recipe.every, sessions), prices, own, with_open, recipe, read_log)
        if sessions:
            rows.extras["deadline"] = _deadlines(series, rows.days, sessions)
        if with_tradable:
            rows.extras["tradable_return"] = tradable_returns(series, prices.benchmark, rows.days, rows.ends)
        subjects.append(rows)
    return subjects


def _sessions(prices: Prices, name: str | None) -> Sessions | None:
    """Return the exchange's sessions over the span of the prices, as far as its calendar covers it."""
    first_days = [series.days[0] for series in prices.series if len(series.days)]
    if not name or not first_days:
        return None
    covered_from, covered_to = days_covered(name)
    first, last = max(min(first_days) - LONGEST_HOLIDAY, covered_from), min(prices.last_day, covered_to)
    return Sessions.of(name, first, last) if first < last else None


def _next_trading_day(series: Series, sessions: Sessions | None) -> np.ndarray:
    """Return the day after the series' last on which it will trade, as an array of one."""
    last = series.days[-1:]
    recent = series.days[-_RECENT_VALUES:]
    if sessions and np.isin(recent, sessions.days).all() and sessions.next_after(last)[0] >= 0:
        return sessions.days[sessions.next_after(last)]
    trades_on = [weekday < 5 or weekday in weekdays_of(recent) for weekday in range(7)]
    return np.busday_offset(last, 1, "backward", trades_on)


def _closes(series: Series, every: str, sessions: Sessions | None) -> Series:
    """Return the last value of each step, without a last step that has trading days still to come."""
    if every not in ("week", "month") or not len(series.days):
        return series
    periods = period_numbers(series.days, every)
    last = np.flatnonzero(np.r_[periods[1:] != periods[:-1], True])
    unfinished = period_numbers(_next_trading_day(series, sessions), every)[0] == periods[-1]
    if unfinished and len(last) < len(periods) and not series.delisted:
        last = last[:-1]
    return series.at(last)


def _deadlines(series: Series, days: np.ndarray, sessions: Sessions) -> np.ndarray:
    """Return the first opening bell after each day's close, as text.

    It is blank where the calendar doesn't reach, or where the subject traded before that bell, as on another exchange.
    """
    next_session = sessions.next_after(days)
    next_value = np.r_[series.days, np.datetime64("NaT", "D")][np.searchsorted(series.days, days, "right")]
    is_unknown = (next_session < 0) | (next_value < sessions.days[next_session])
    return np.where(is_unknown, "", sessions.spelled_bells[2 * next_session])


def _latest_once(groups: np.ndarray, wordings: np.ndarray, most: int, read_log: ReadLog) -> np.ndarray:
    """Return the places of each group's latest different texts, by group and then in the order given."""
    once = np.flatnonzero(~pd.Index(groups * 2**32 + wordings).duplicated("last"))
    once = once[np.argsort(groups[once], kind="stable")]
    kept = once[np.searchsorted(groups[once], groups[once], "right") - np.arange(len(once)) <= most]
    read_log.leave_out(len(groups) - len(once), "repeated text(s)")
    read_log.leave_out(len(once) - len(kept), f"text(s) older than a prompt's latest {most} (--max-texts)")
    return kept


def _texts(
    days: np.ndarray, entries: np.ndarray, texts: Texts, own: np.ndarray, recipe: RowRecipe, read_log: ReadLog
) -> tuple[np.ndarray, np.ndarray]:
    """Return the texts of the rows at `entries`, and for each row the range of them that it shows."""
    own = own[np.argsort(texts.moment[own], kind="stable")]
    # A text of the row's own day may have come after the close, so it goes to the next row.
    steps = np.searchsorted(days, texts.day[own], "right")
    asked = np.isin(steps, entries)
    read_log.leave_out((~asked).sum(), "text(s) of a day that has no row")
    own, steps = own[asked], steps[asked]
    kept = _latest_once(steps, texts.wording[own], recipe.max_texts, read_log)
    ranges = np.searchsorted(steps[kept], entries[:, None] + [0, 1])
    return texts.text[own[kept]], ranges.astype(np.int32)


def _entries(closes: Series, prices: Prices, with_open: bool, recipe: RowRecipe, read_log: ReadLog) -> np.ndarray:
    """Return the places of the closes at which a row starts: it has its history, and spans no gap so far."""
    back = max(recipe.history - 1, 0)
    days = closes.days
    last = len(days) - 1
    if with_open:
        steps_needed = 0
    elif closes.delisted:
        steps_needed = 1  # A delisting ends every trade that is still open.
    else:
        steps_needed = recipe.horizon
    entries = np.arange(back, last + 1 - steps_needed, dtype=np.int32)
    if not len(entries):
        read_log.leave_out(1, f"subject(s) with fewer than {back + recipe.horizon + 1} steps", closes.name)
    entries = entries[closes.is_named()[entries]]
    if recipe.start:
        entries = entries[days[entries] >= np.datetime64(recipe.start)]
    exits = np.minimum(entries + recipe.horizon, last)
    segment = np.r_[0, np.cumsum(gaps(closes, prices.weekdays, recipe))]
    broken = (segment[entries - back] != segment[exits]) | (
        closes.unknown_returns[entries] != closes.unknown_returns[exits]
    )
    if broken.any():
        first = broken.argmax()
        example = f"{closes.name} between {days[entries[first] - back]} and {days[exits[first]]}"
        read_log.leave_out(broken.sum(), "row(s) that would span a gap (--max-gap)", example)
    return entries[~broken]


def _subject_rows(
    closes: Series,
    prices: Prices,
    own: tuple[Texts, np.ndarray] | None,
    with_open: bool,
    recipe: RowRecipe,
    read_log: ReadLog,
) -> SubjectRows:
    days = closes.days
    entries = _entries(closes, prices, with_open, recipe, read_log)
    exits = np.minimum(entries + recipe.horizon, len(days) - 1)
    is_open = with_open & (entries + recipe.horizon > exits)
    market = None
    if prices.benchmark:
        is_open |= with_open & (days[exits] > prices.benchmark.days[-1])
        market = returns_between(prices.benchmark, days[entries], days[exits])
        known = is_open | ~np.isnan(market + growth(closes, closes.levels[entries], closes.levels[exits]))
        read_log.leave_out((~known).sum(), "row(s) for which the benchmark has no return")
        entries, exits, market, is_open = entries[known], exits[known], market[known], is_open[known]
    directions, returns = outcomes(closes, entries, closes.levels[entries], closes.levels[exits], recipe, market)
    ends = np.where(is_open, np.datetime64("NaT", "D"), days[exits])
    texts = np.zeros(0, object)
    ranges = np.broadcast_to(np.zeros(2, np.int32), (len(entries), 2))
    if own:
        texts, ranges = _texts(days, entries, *own, recipe, read_log)
    if recipe.only_with_texts:
        has_text = ranges[:, 1] > ranges[:, 0]
        read_log.leave_out((~has_text).sum(), "row(s) without a text")
        entries, ends = entries[has_text], ends[has_text]
        directions, returns, ranges = directions[has_text], returns[has_text], ranges[has_text]
    return SubjectRows(closes, days[entries], ends, entries, directions, returns, texts, ranges)
