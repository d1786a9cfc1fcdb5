"""Bars of minutes or hours, of which each day's last gives its close."""

import numpy as np
import pandas as pd

from recall_pipeline.errors import InputError
from recall_pipeline.market.options import PriceLayout, RowRecipe
from recall_pipeline.market.prices.column_roles import HALT_ROLES, VALUE_ROLES
from recall_pipeline.market.read_log import ReadLog
from recall_pipeline.market.series import weekdays_of
from recall_pipeline.market.sessions import Sessions
from recall_pipeline.market.source_files import in_zone, written_moments
from recall_pipeline.tables.cells import distinct
from recall_pipeline.tables.dates import Timestamps
from recall_pipeline.tables.table import InputTable

# A daily file may have a few second lines, such as a last quote beside today's bar.
_FEWEST_BARS_A_DAY = 1.5
_DAYS_COMPARED = 5


def _count_pairs(series_ids: np.ndarray, others: np.ndarray) -> int:
    return len(pd.unique(series_ids.astype(np.int64) * 2**32 + others))


def has_column_of_times(table: InputTable, dates: str, series_ids: np.ndarray) -> bool:
    """Return whether a column `time` tells apart the lines of one subject and date."""
    if table.find(["time"]) in (None, dates):
        return False
    return len(table) >= _FEWEST_BARS_A_DAY * _count_pairs(series_ids, distinct(table.column(dates))[1])


def is_intraday(stamps: Timestamps, series_ids: np.ndarray) -> bool:
    if not (stamps.clock > 0).any():
        return False
    return _count_pairs(series_ids, stamps.places) >= _FEWEST_BARS_A_DAY * _count_pairs(
        series_ids, stamps.days.astype(np.int32)
    )


def local_moments(table: InputTable, stamps: Timestamps, layout: PriceLayout, read_log: ReadLog) -> np.ndarray:
    """Return each bar's day and time at the exchange."""
    moments, zoned = written_moments(stamps), np.isfinite(stamps.offset)
    if layout.timezone and zoned.any():
        read_log.applied.add("--timezone")
        in_utc = moments - np.where(zoned, stamps.offset, 0).astype("m8[s]")
        moments = np.where(zoned, in_zone(in_utc, layout.timezone), moments)
    moments = moments[stamps.places]
    # Sydney opens on Sunday in UTC, and New York's late trading ends on Saturday.
    weekday = weekdays_of(moments.astype("M8[D]"))
    saturdays, sundays = (weekday == 5).sum(), (weekday == 6).sum()
    if not layout.timezone and (stamps.offset == 0).any() and max(saturdays, sundays) > 3 * min(saturdays, sundays):
        raise table.refuse(
            int((weekday >= 5).argmax()),
            "the bars are in UTC, where the exchange's day seems to run over midnight. "
            "Give its time zone, such as --timezone Australia/Sydney.",
        )
    return moments


def _within_sessions(lines: pd.DataFrame, sessions: Sessions, layout: PriceLayout, read_log: ReadLog) -> pd.DataFrame:
    """Return the bars of the regular sessions, with their session as `day` and their time from its close as `clock`."""
    moments, bells = lines["day"].to_numpy("M8[s]"), in_zone(sessions.bells, layout.timezone or sessions.zone)
    # A bar lies in a session if an odd number of bells precede it. One that is stamped at a bell is on either side.
    if_starts, if_ends = np.searchsorted(bells, moments, "right"), np.searchsorted(bells, moments, "left")
    bells_before = if_ends if layout.dated == "end" else if_starts
    if not layout.dated and ((if_starts % 2 == 1) | (if_ends % 2 == 1)).all():
        # With no extended hours in the file, a bar at the closing bell can only be the session's last.
        bells_before = np.where(if_starts % 2 == 1, if_starts, if_ends)
    elif not layout.dated:
        read_log.note("Each bar is taken to start at its stamp. If it ends there, give --dated end.")
    read_log.applied.add("--dated")
    is_regular = bells_before % 2 == 1
    read_log.leave_out((~is_regular).sum(), f"bar(s) outside the regular hours of {sessions.name}")
    closes = bells_before[is_regular]
    days = sessions.days[closes // 2].astype("M8[s]")
    return lines[is_regular].assign(day=days, clock=moments[is_regular] - bells[closes])


def last_bars(
    table: InputTable, lines: pd.DataFrame, layout: PriceLayout, recipe: RowRecipe, read_log: ReadLog
) -> pd.DataFrame:
    """Return each day's last bar that has a value, dated by the day and with the open of the day's first bar.

    `lines` has each bar's moment as `day`. With a calendar, only the bars of its regular hours count.
    """
    if recipe.events:
        raise InputError(
            f"{table.place} has intraday bars, and a text or a signal is traded at a bell. Give daily prices."
        )
    if "return" in lines and "close" not in lines:
        raise InputError(f"{table.place} has several returns a day. Give the bars' closes, or a return for each day.")
    if recipe.every == "row":
        raise InputError(
            f"{table.place} has intraday bars, and a step is a day or longer. "
            "Give --every day, week or month to use the last close of each."
        )
    lines = lines.dropna(subset=[role for role in VALUE_ROLES if role in lines], how="all")
    written_days = lines["day"].to_numpy("M8[D]")
    if recipe.calendar and (
        sessions := Sessions.around(written_days, recipe.calendar, recipe.close_time, layout.timezone)
    ):
        lines = _within_sessions(lines, sessions, layout, read_log)
    else:
        lines = lines.assign(day=written_days.astype("M8[s]"), clock=lines["day"] - written_days.astype("M8[s]"))
    clock, days = lines.pop("clock"), lines["day"]
    by_day = [lines["series_id"], days]
    is_last = clock == clock.groupby(by_day).transform("max")
    if "open" in lines:
        is_first = clock == clock.groupby(by_day).transform("min")
        lines["open"] = lines["open"].where(is_first).groupby(by_day).transform("first")
    read_log.leave_out((~is_last).sum(), "bar(s) before a day's last")
    closing_times = clock.groupby(days).max()
    if len(closing_times) > 1 and closing_times.iloc[-1] < closing_times.iloc[-1 - _DAYS_COMPARED : -1].min():
        unfinished = is_last & (days == closing_times.index[-1])
        read_log.leave_out(unfinished.sum(), "value(s) of a period that is not over")
        is_last &= ~unfinished
    # A bar's return is not the day's, and nor is its lack of trades.
    return lines[is_last].drop(columns=["return", "adjusted_open", *HALT_ROLES], errors="ignore")
