"""When each row is entered and left: the days as written, and the moments that put rows in order."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recall_pipeline.errors import InputError
from recall_pipeline.rows.deadlines import read_deadlines
from recall_pipeline.rows.labels import Roles
from recall_pipeline.tables.cells import Cells, as_mask, concatenated, distinct, equal_to, is_text, texts
from recall_pipeline.tables.dates import DATE_ORDER_SETTING, END_OF_DAY, Timestamps, read_timestamps
from recall_pipeline.tables.table import InputTable
from recall_pipeline.tables.zones import in_utc, utc_offsets

# The column that gives the time of day, where the date doesn't.
CLOCK_NAMES = ["entry", "entry_time", "time", "timestamp", "datetime"]
# Event rows name a bell and no exchange, so these times only put the two in order.
BELLS = {"open": "09:30:00", "close": "23:59:59"}
_CLOCK = r"(?i)^\d\d?:\d\d(:\d\d(\.\d+)?)? ?([ap]m)?$"
_SAMPLE = 20_000
# A stamp in another zone may fall on the next day now and then.
_SAME_DAY = 0.9
_WEEKS_APART, _HOLIDAYS_AND_SHORT_MONTHS = 14, np.timedelta64(4, "D")


class Times(NamedTuple):
    """Named as the rows' columns. The deadline is in UTC, and so are entries and exits that have a time of day."""

    date: np.ndarray
    outcome_date: np.ndarray
    entry_time: np.ndarray
    exit_time: np.ndarray
    deadline: np.ndarray


def holds_only_clocks(cells: Cells) -> bool:
    """Return whether a column holds times of day with no day, or `open` and `close`."""
    if not is_text(cells) and not pa.types.is_dictionary(cells.type) and not pa.types.is_time(cells.type):
        return False
    values = distinct(cells[:_SAMPLE])[0]
    filled = pc.utf8_lower(values.filter(pc.not_equal(values, "")))
    is_bell = np.isin(filled.to_numpy(zero_copy_only=False), list(BELLS))
    return len(filled) > 0 and bool((is_bell | as_mask(pc.match_substring_regex(filled, _CLOCK))).all())


def _repeats_the_date_with_a_time(roles: Roles, cells: Cells) -> bool:
    # On a table of its own, since a column that turns out to be something else is no fault of the file.
    sample = InputTable(roles.table.place, numbers=roles.table.numbers[:_SAMPLE])
    try:
        dates, stamps = read_timestamps(
            sample, [roles.cells("date")[:_SAMPLE], cells[:_SAMPLE]], roles.layout.date_order, ""
        )
    except InputError:
        return False
    return stamps.has_times and not dates.has_times and bool((dates.days == stamps.days).mean() > _SAME_DAY)


def clock_column(roles: Roles) -> str | None:
    """Return the column that gives the time of day which the dates lack, if there is one."""
    for name in filter(None, (roles.table.find([name]) for name in CLOCK_NAMES)):
        cells = roles.table.column(name)
        if holds_only_clocks(cells) or _repeats_the_date_with_a_time(roles, cells):
            return name
    return None


def _with_clock(dates: Cells, clocks: Cells) -> Cells:
    dates, clocks = texts(dates), pc.utf8_lower(texts(clocks))
    for bell, time in BELLS.items():
        clocks = pc.replace_substring(clocks, bell, time)
    days = pc.replace_substring_regex(dates, r"[T ]00:00(:00(\.0+)?)?$", "")
    lacks_time = ~as_mask(pc.match_substring(days, ":")) & ~equal_to(days, "") & ~equal_to(clocks, "")
    return pc.if_else(lacks_time, concatenated(days, " ", clocks), dates)


def _local_moments(stamps: Timestamps) -> np.ndarray:
    """Return each of the column's different values as a moment on the writer's clock."""
    time = np.nan_to_num(stamps.clock).astype("m8[s]") if stamps.has_times else END_OF_DAY
    return stamps.day.astype("M8[s]") + time


def _entries_and_exits(start: Timestamps, end: Timestamps, timezone: str) -> tuple[np.ndarray, np.ndarray]:
    """Return moments that put the rows in order: in UTC if the entries have times of day, and else as written."""
    local_entries, local_exits = _local_moments(start), _local_moments(end)
    if not start.has_times:
        return local_entries[start.places], local_exits[end.places]
    entry_offsets = utc_offsets(local_entries, start.offset, timezone)[start.places]
    if start.has_zones and not (end.has_times and end.has_zones):
        exit_offsets = entry_offsets
    else:
        exit_offsets = utc_offsets(local_exits, end.offset if end.has_times else np.nan, timezone)[end.places]
    return local_entries[start.places] - entry_offsets, local_exits[end.places] - exit_offsets


def dates_with_times(roles: Roles) -> tuple[Cells, bool]:
    """Return the dates with any time of day that another column gives, and whether that column names bells."""
    dates = roles.cells("date")
    name = clock_column(roles)
    if name is None:
        return dates, False
    clocks = roles.table.column(name)
    if holds_only_clocks(clocks):
        names_bells = any(text.lower() in BELLS for text in distinct(clocks[:_SAMPLE])[0].to_pylist())
        return _with_clock(dates, clocks), names_bells
    return pc.if_else(equal_to(clocks, ""), texts(dates), texts(clocks)), False


def read_times(roles: Roles, is_open: np.ndarray) -> Times:
    """Read each row's entry, exit and deadline. Days with no times stand for their ends.

    Open rows may be in the future.
    """
    table, layout = roles.table, roles.layout
    dates, names_bells = dates_with_times(roles)
    start, end = read_timestamps(
        table, [dates, roles.cells("outcome_date")], layout.date_order, DATE_ORDER_SETTING, may_be_future=is_open
    )
    # The bells' times only put a day's rows in order, so they stay on their day.
    entries, exits = _entries_and_exits(start, end, "UTC" if names_bells else layout.timezone)
    exits_in_utc = exits if start.has_times and not names_bells else in_utc(end, layout.timezone)
    deadlines = read_deadlines(roles, start, exits_in_utc)
    days, outcome_days = (each.day.astype("M8[s]")[each.places] for each in (start, end))
    both_timed = start.has_times and end.has_times
    first, last = (entries, exits) if both_timed else (days, outcome_days)
    unit = "M8[m]" if both_timed else "M8[D]"
    table.note(
        last < first,
        lambda row: (
            f"the outcome_date {last[row].astype(unit)} is before the date {first[row].astype(unit)}. "
            "Correct one of them."
        ),
    )
    return Times(days, outcome_days, entries, np.maximum(exits, entries, out=exits), deadlines)


class HoldingPeriod(NamedTuple):
    """A horizon as a column's name gives it: so many trading days (D), weeks (W), months (M) or years (Y)."""

    length: int
    unit: str

    @property
    def trading_days(self) -> int:
        return self.length * {"D": 1, "W": 5, "M": 21, "Y": 252}[self.unit]

    def is_named_by(self, horizon: int | None) -> bool:
        return horizon in (self.length, self.trading_days)

    def __str__(self) -> str:
        unit = {"D": "trading day", "W": "week", "M": "month", "Y": "year"}[self.unit]
        return f"{self.length} {unit}{'' if self.length == 1 else 's'}"


def _trading_days_later(dates: np.ndarray, count: int) -> np.ndarray:
    """Return the day so many trading days after each of these distinct dates, which are in order."""
    spacing = np.median(np.diff(dates).astype(int)) if len(dates) > 1 else 1
    weekmask = "1111100"
    if not np.is_busday(dates).all():
        if spacing == 1:  # The market trades on the weekdays that have rows.
            weekmask = "".join("1" if day in pd.DatetimeIndex(dates).day_of_week else "0" for day in range(7))
        elif count % round(spacing) in (0, 1, round(spacing) - 1):  # As a coin's 7D is, from Sunday to Sunday.
            weekmask = "1111111"
    return np.busday_offset(dates, count, "backward", weekmask)


def with_holding_period(times: Times, period: HoldingPeriod) -> Times:
    """Return the times with each exit that long after its entry.

    The holidays are unknown, so where entries are weeks apart, an exit that is within days of one is moved onto it.
    """
    days = times.date.astype("M8[D]")
    dates = np.unique(days[~np.isnat(days)])
    if not len(dates):
        return times
    if period.unit == "D":
        exits = _trading_days_later(dates, period.length)
    else:
        offset = {{"W": "weeks", "M": "months", "Y": "years"}[period.unit]: period.length}
        exits = (pd.DatetimeIndex(dates) + pd.DateOffset(**offset)).to_numpy("M8[D]")
    nearest = dates[pd.Index(dates).get_indexer(pd.Index(exits), "nearest")]
    if len(dates) > 1 and np.median(np.diff(dates).astype(int)) >= _WEEKS_APART:
        exits = np.where((np.abs(nearest - exits) <= _HOLIDAYS_AND_SHORT_MONTHS) & (nearest > dates), nearest, exits)
    later = exits[np.searchsorted(dates, days).clip(max=len(dates) - 1)] - days
    return times._replace(outcome_date=times.date + later, exit_time=times.entry_time + later)


def usual_days_held(times: Times, horizon: int | None) -> float:
    """Return about how many days a row's return spans: to its exit, or `horizon` times the spacing of the dates."""
    held = (times.exit_time - times.entry_time)[:: max(1, len(times.date) // _SAMPLE)]
    if not np.isnat(held).all():
        return float(np.median(held[~np.isnat(held)] / np.timedelta64(1, "D")))
    dates = np.sort(pd.unique(times.date[~np.isnat(times.date)]))
    return float(np.median(np.diff(dates) / np.timedelta64(1, "D"))) * (horizon or 1) if len(dates) > 1 else np.inf
