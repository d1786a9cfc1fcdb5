"""A row for each day, week or month. A prompt holds nothing later than its own date, and no label spans a gap."""

from dataclasses import replace

import numpy as np
import pandas as pd

from recall_pipeline.errors import InputError
from recall_pipeline.market.gaps import LONGEST_STEP, gaps, may_have_open_rows, period_numbers
from recall_pipeline.market.options import RowRecipe
from recall_pipeline.market.read_log import ReadLog
from recall_pipeline.market.series import Prices, Series, weekdays_of
from recall_pipeline.market.sessions import Sessions
from recall_pipeline.market.subject_rows import SubjectRows, outcomes
from recall_pipeline.market.texts import ALL_SUBJECTS, Texts
from recall_pipeline.market.trades import (
    coming_days,
    exit_places,
    growth,
    has_tradable_returns,
    returns_between,
    tradable_returns,
    trading_days,
)
from recall_pipeline.tables.dates import NO_DAY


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
    with_tradable = has_tradable_returns(prices, read_log)
    subjects = []
    for place, (series, with_open) in enumerate(zip(prices.series, may_have_open_rows(prices, recipe), strict=True)):
        own = None if texts is None else (texts, np.r_[shared, texts.about(series, texts.of(place))])
        rows = _subject_rows(
            _closes(series, recipe.every, prices.sessions_of(series)), prices, own, with_open, recipe, read_log
        )
        if prices.sessions:
            rows.extras["deadline"] = _deadlines(series, rows.days, prices.sessions)
        if with_tradable:
            rows.extras["tradable_return"] = tradable_returns(series, prices.benchmark, rows.days, rows.ends)
        subjects.append(rows)
    return subjects


def _closes(series: Series, every: str, sessions: Sessions | None) -> Series:
    """Return the last value of each step, without a last step that has trading days still to come."""
    if every not in ("week", "month") or not len(series.days):
        return series
    # Riyadh trades from Sunday to Thursday, and futures open on Sunday evening. A coin trades on Saturday too.
    weekdays = weekdays_of(series.days[series.is_traded()])
    from_sunday = bool((weekdays == 6).sum() > 2 * (weekdays == 5).sum())
    periods = period_numbers(series.days, every, from_sunday)
    firsts = np.flatnonzero(np.r_[True, periods[1:] != periods[:-1]])
    lasts = np.r_[firsts[1:], len(periods)] - 1
    untraded = ~np.logical_or.reduceat(series.is_traded(), firsts)
    closes = replace(series.at(lasts), untraded=untraded, starts_weeks_on_sunday=from_sunday)
    is_unfinished = period_numbers(coming_days(series, sessions, 1), every, from_sunday)[0] == periods[-1]
    if is_unfinished and len(lasts) < len(periods) and not series.delisted:
        return closes.at(np.arange(len(lasts) - 1))
    return closes


def _deadlines(series: Series, days: np.ndarray, sessions: Sessions) -> np.ndarray:
    """Return the first opening bell after each day's close, as text.

    It is blank where the calendar doesn't reach, or isn't the subject's.
    """
    next_session = sessions.next_after(days)
    return np.where((next_session < 0) | series.trades_elsewhere, "", sessions.spelled_bells[2 * next_session])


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


def _entries(closes: Series, recipe: RowRecipe) -> np.ndarray:
    """Return the places of the closes that have the history for a row, under the subject's name and from --start on."""
    back = max(recipe.history - 1, 0)
    entries = np.arange(back, len(closes.days), dtype=np.int32)
    entries = entries[closes.is_named()[entries]]
    return entries[closes.days[entries] >= np.datetime64(recipe.start)] if recipe.start else entries


def _due_days(closes: Series, entries: np.ndarray, prices: Prices, recipe: RowRecipe) -> np.ndarray:
    """Return the day on which each trade is due to end, or NaT if that is in a week or month still to come."""
    steps = closes.days
    if len(entries) and recipe.every in ("row", "day") and closes.is_daily:
        with_missing = recipe.every == "day" and not recipe.max_gap
        steps = trading_days(closes, prices.sessions_of(closes), recipe.horizon, with_missing)
    later = np.searchsorted(steps, closes.days[entries]) + recipe.horizon
    return np.r_[steps, NO_DAY][later.clip(max=len(steps))]


def _trades(
    closes: Series, prices: Prices, with_open: bool, recipe: RowRecipe, read_log: ReadLog
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the places of each row's entry and exit, and the day on which it is due to end.

    An open row's exit is the last close. A row has a traded close at each end, and spans no gap so far.
    """
    days, last, back = closes.days, len(closes.days) - 1, max(recipe.history - 1, 0)
    needed = back + 1 + (0 if with_open else recipe.horizon)
    if len(days) < needed and not closes.delisted:
        read_log.leave_out(1, f"subject(s) with fewer than {back + recipe.horizon + 1} steps", closes.name)
    entries = _entries(closes, recipe)
    if not len(entries):
        return entries, entries, days[:0]
    due = _due_days(closes, entries, prices, recipe)
    has_ended = (due <= days[-1]) | (closes.delisted & (entries < last))
    exits = np.where(has_ended, exit_places(closes, due), last)
    kept = has_ended | with_open

    def leave_out(rows: np.ndarray, why: str, first_days: np.ndarray, last_days: np.ndarray) -> None:
        rows = rows & kept
        example = f"{closes.name} between {first_days[rows.argmax()]} and {last_days[rows.argmax()]}"
        read_log.leave_out(rows.sum(), why, example)
        kept[rows] = False

    lacks_trade = (exits < 0) | ~closes.is_traded()[entries]
    leave_out(lacks_trade, "row(s) that would start or end on a day with no trade", days[entries], due)
    segment = np.r_[0, np.cumsum(gaps(closes, prices.weekdays, recipe))]
    spans_gap = segment[entries - back] != segment[exits]
    spans_gap |= closes.unknown_returns[entries] != closes.unknown_returns[exits]
    leave_out(spans_gap, "row(s) that would span a gap (--max-gap)", days[entries - back], days[exits])
    return entries[kept], exits[kept], np.where(has_ended, days[exits], due)[kept]


def _may_have_close(benchmark: Series, days: np.ndarray, prices: Prices) -> np.ndarray:
    """Return whether the benchmark has a close on each day, or is expected to get one. It may on an unknown day."""
    is_coming = ~(days <= benchmark.days[-1])
    if benchmark.is_daily and (days > benchmark.days[-1]).any():
        count = (days[~np.isnat(days)].max() - benchmark.days[-1]).astype(int)
        is_coming &= np.isnat(days) | np.isin(days, coming_days(benchmark, prices.sessions_of(benchmark), count))
    return is_coming | (benchmark.places_of(days) >= 0)


def _subject_rows(
    closes: Series,
    prices: Prices,
    own: tuple[Texts, np.ndarray] | None,
    with_open: bool,
    recipe: RowRecipe,
    read_log: ReadLog,
) -> SubjectRows:
    days = closes.days
    entries, exits, due = _trades(closes, prices, with_open, recipe, read_log)
    is_open = due != days[exits]
    market = None
    if benchmark := prices.benchmark:
        is_open |= with_open & (days[exits] > benchmark.days[-1])
        market = returns_between(benchmark, days[entries], days[exits])
        known = np.where(
            is_open,
            _may_have_close(benchmark, days[entries], prices) & _may_have_close(benchmark, due, prices),
            ~np.isnan(market + growth(closes, closes.levels[entries], closes.levels[exits])),
        )
        read_log.leave_out((~known).sum(), "row(s) for which the benchmark has no return")
        entries, exits, market, is_open = entries[known], exits[known], market[known], is_open[known]
    directions, returns = outcomes(closes, entries, closes.levels[entries], closes.levels[exits], recipe, market)
    ends = np.where(is_open, NO_DAY, days[exits])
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
