"""The day on which each close was known, which is not always the day written beside it."""

import datetime as dt
from dataclasses import replace

import numpy as np

from recall_pipeline.errors import InputError
from recall_pipeline.market.options import PriceLayout, RowRecipe
from recall_pipeline.market.read_log import ReadLog
from recall_pipeline.market.series import Series, weekdays_of
from recall_pipeline.market.sessions import Sessions
from recall_pipeline.market.source_files import days_in_zone, written_moments
from recall_pipeline.tables.dates import Timestamps
from recall_pipeline.tables.table import InputTable
from recall_pipeline.tables.zones import in_utc


def _stamped_the_evening_before(
    days: np.ndarray, late: np.ndarray, at_night: np.ndarray, subjects: np.ndarray
) -> np.ndarray:
    """Return which stamps are late in the day, in a series whose week seems to end on Thursday."""
    weekday = weekdays_of(days)
    sundays, fridays, nights = (np.bincount(subjects, late & which) for which in (weekday == 6, weekday == 4, at_night))
    return late & ((sundays > 2 * fridays) | ((nights > 0) & (fridays == 0)))[subjects]


def closing_days(
    table: InputTable, stamps: Timestamps, subjects: np.ndarray, layout: PriceLayout, read_log: ReadLog
) -> np.ndarray:
    """Return the trading day of each close, which may be the day after its timestamp.

    Midnight in Frankfurt is the evening before in UTC, and a currency's daily bar starts on the evening before.
    """
    days = stamps.days
    timed = stamps.clock > 0
    if not timed.any():
        return days
    clock = stamps.clock[stamps.places]
    early = _stamped_the_evening_before(days, clock >= 10 * 3600, clock >= 22 * 3600, subjects)
    if layout.timezone:
        zoned = np.isfinite(stamps.offset)
        moments = written_moments(stamps) - np.where(zoned, stamps.offset, 0).astype("m8[s]")
        local = days_in_zone(moments, layout.timezone)[stamps.places]
        converted = (timed & zoned)[stamps.places] | early
        early = early & (local <= days)
        days = np.where(converted, local, days)
        if converted.any():
            read_log.applied.add("--timezone")
    if early.any():
        read_log.applied.add("--dated")
    if early.any() and not layout.dated:
        zone = "" if layout.timezone else "Give the exchange's time zone, such as --timezone Europe/Berlin. "
        raise table.refuse(
            int(early.argmax()),
            f"the closes are stamped late in the day and seldom on a Friday, so they may be the next day's. {zone}"
            "If each bar starts at its stamp, give --dated start; if it ends there, give --dated end.",
        )
    if layout.dated == "start":
        return np.where(early, days + 1, days)
    return days


def quoted_before_the_close(stamps: Timestamps, layout: PriceLayout, recipe: RowRecipe) -> np.ndarray:
    """Return which lines of a file of days are stamped before the closing bell, as Yahoo stamps its latest quote."""
    is_timed = (stamps.clock > 0)[stamps.places] & ~np.isnat(stamps.days)
    found = np.zeros(len(is_timed), bool)
    # Where most lines have a time, it is that of the bar's start or end.
    if not recipe.calendar or is_timed.mean() > 0.5:
        return found
    sessions = Sessions.around(stamps.days[is_timed], recipe.calendar, recipe.close_time, layout.timezone)
    if sessions:
        moments = in_utc(stamps, layout.timezone or "UTC")[is_timed]
        found[is_timed] = moments < sessions.closes_of(stamps.days[is_timed])
    return found


def _bar_periods(series: Series, calendar: str | None) -> tuple[str, np.ndarray, np.ndarray]:
    """Return the period of a series' bars, which of them are dated near its start, and where each would then end.

    The period is '' unless it is a week, a month, a quarter, a half-year or a year.
    """
    days, spacing = series.days, series.spacing
    if 6 <= spacing <= 8:
        weekday = weekdays_of(days)
        at_start = np.isin(weekday, (6, 0) if series.opens is None else (6, 0, 1, 2))
        if calendar == "24/7":
            return "week", at_start, days + 6
        # Six days after a Tuesday is the next week's Monday.
        weekend = np.where(weekday == 1, days + 5, days + 6)
        return "week", at_start, np.busday_offset(weekend, 0, "backward")
    months = round(spacing / 30.4)
    if months in (1, 3, 6, 12) and abs(spacing - 30.4 * months) < 4:
        period = {1: "month", 3: "quarter", 6: "half-year", 12: "year"}[months]
        at_start = (days - days.astype("M8[M]")).astype(int) < 5
        return period, at_start, np.where(at_start, (days.astype("M8[M]") + months).astype("M8[D]") - 1, days)
    return "", np.zeros(1, bool), days


def dated_by_end(series: Series, layout: PriceLayout, recipe: RowRecipe, read_log: ReadLog) -> Series:
    """Return the series with each bar dated by the end of its period, and without any unfinished one.

    Vendors date a week's or a month's bar by its first day, long before its close is known.
    """
    days = series.days
    period, at_start, ends = _bar_periods(series, recipe.calendar)
    if period:
        read_log.applied.add("--dated")
    if not layout.dated and at_start.mean() >= 0.75:
        raise InputError(
            f"{series.name} has a value for each {period}, dated at its start ({days[0]}, {days[1]}, ...). If each is "
            f"the {period}'s close or average, and so known only at its end, give --dated start. If each was known on "
            "its date, give --dated end."
        )
    ends = ends if layout.dated == "start" else days
    # Yahoo adds a last bar, dated today, to the unfinished period's.
    over = (ends <= np.datetime64(dt.date.today())) & np.r_[True, ends[1:] > np.maximum.accumulate(ends)[:-1]]
    if ends is days and over.all():
        return series
    read_log.leave_out((~over).sum(), "value(s) of a period that is not over")
    return replace(series, days=ends).at(over)
