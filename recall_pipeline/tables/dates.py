"""Dates and times, however spelled. The order of day and month is proved by the file or given, never guessed."""

import datetime as dt
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recall_pipeline.study.layout import DateOrder
from recall_pipeline.tables.cells import Cells, as_mask, distinct
from recall_pipeline.tables.date_forms import (
    CLOCK,
    ORDERS,
    days_by_order,
    from_words,
    month_end,
    spelled_out,
    zone_offset,
)
from recall_pipeline.tables.table import InputTable

NO_DAY = np.datetime64("NaT", "D")
END_OF_DAY = np.timedelta64(86_399, "s")
DATE_ORDER_SETTING = 'date_order = "{}"'
_FUTURE = "is after today. Correct it or delete the row."


class Timestamps(NamedTuple):
    """A column's different values as they were written, and each row's place among them."""

    places: np.ndarray
    day: np.ndarray
    clock: np.ndarray  # Seconds into the day; NaN without a time.
    offset: np.ndarray  # Seconds ahead of UTC; NaN without a zone.

    @property
    def days(self) -> np.ndarray:
        return self.day[self.places]

    @property
    def has_times(self) -> bool:
        """Whether any time is past midnight. Exports write a day with no time as midnight."""
        return bool((self.clock > 0).any())

    @property
    def has_zones(self) -> bool:
        return bool(np.isfinite(self.offset).any())


class _Written(NamedTuple):
    """A column's different days: those that are read already, and by their place the texts of the others."""

    cells: Cells
    days: np.ndarray
    unread: dict[int, str]
    day_places: np.ndarray  # For each of the stamps.
    stamps: Timestamps

    def rows(self, places: Sequence[int] | np.ndarray) -> np.ndarray:
        return np.isin(self.day_places, places)[self.stamps.places]


def _split(cells: Cells) -> _Written:
    """Split a column's different values into day, time and zone, and read the days that are in ISO form."""
    if pa.types.is_timestamp(cells.type):
        coded = pa.chunked_array(cells).combine_chunks().dictionary_encode()
        spelled = pc.strftime(coded.dictionary, "%Y-%m-%d %H:%M:%S%z" if cells.type.tz else "%Y-%m-%d %H:%M:%S")
        cells = pa.DictionaryArray.from_arrays(coded.indices, spelled)
    values, places = distinct(cells)
    values = spelled_out(values)
    parts = pc.extract_regex(values, CLOCK)
    day, *time, half, zone = parts.flatten()
    hour, minute, second = (
        pc.if_else(pc.equal(part, ""), "0", part).cast(pa.float64()).to_numpy(zero_copy_only=False) for part in time
    )
    hour_of_day = np.where(as_mask(pc.starts_with(half, "p", ignore_case=True)), hour % 12 + 12, hour % 12)
    hour = np.where(as_mask(pc.not_equal(half, "")), hour_of_day, hour)
    clock = hour * 3600 + minute * 60 + second
    zones, zone_places = distinct(zone)
    offset = np.array([zone_offset(name) for name in zones.to_pylist()])[zone_places]
    days, day_places = distinct(pc.coalesce(day, values))
    for place in np.flatnonzero(np.isnan(clock) & as_mask(pc.match_substring(values, ":"))):
        with suppress(ValueError, OverflowError):  # Such as 'Tue Mar 12 15:30:00 +0000 2024'.
            moment = from_words(values[place].as_py())
            clock[place] = moment.hour * 3600 + moment.minute * 60 + moment.second
            ahead = moment.utcoffset()
            offset[place] = np.nan if ahead is None else ahead.total_seconds()
    read = np.full(len(days), NO_DAY)
    with suppress(pa.ArrowInvalid):  # The usual spelling needs no Python for each day.
        is_iso = pc.match_substring_regex(days, r"^(1[89]|2[01])\d\d-\d\d-\d\d$")
        read = pc.if_else(is_iso, days, None).cast(pa.date32()).to_numpy(zero_copy_only=False).copy()
    unread = {place: days[place].as_py() for place in np.flatnonzero(np.isnat(read)).tolist()}
    unread = {place: text for place, text in unread.items() if text}
    return _Written(cells, read, unread, day_places, Timestamps(places, read[day_places], clock, offset))


def read_timestamps(
    table: InputTable,
    columns: Sequence[Cells],
    order: DateOrder | None,
    setting: str,
    months: bool = False,
    may_be_future: np.ndarray | bool = False,
) -> list[Timestamps]:
    """Read columns that share one spelling. Problems are noted on the table, and leave NaT.

    `setting` is how the user gives the order, with {} for it. With `months`, a month stands for its last day.
    `may_be_future` marks the rows whose dates may lie after today."""
    split = list(map(_split, columns))
    orders = [order] if order else _best_orders(split)
    return [_read(table, written, orders, setting, months, may_be_future) for written in split]


def _best_orders(split: Sequence[_Written]) -> list[DateOrder]:
    options = [days_by_order(text) for written in split for text in written.unread.values()]
    fits = {order: sum(order in found for found in options) for order in ORDERS}
    return [order for order in fits if fits[order] == max(fits.values())]


def shows_times(cells: Cells) -> bool:
    """Return whether any cell of a column has a time past midnight."""
    return _split(cells).stamps.has_times


def order_shown_by(cells: Cells) -> DateOrder | None:
    """Return the order of day and month that a column of dates proves, if it proves one."""
    orders = _best_orders([_split(cells)])
    return orders[0] if len(orders) == 1 else None


def _read(
    table: InputTable,
    written: _Written,
    orders: list[DateOrder],
    setting: str,
    months: bool,
    may_be_future: np.ndarray | bool,
) -> Timestamps:
    """Read the days that are not in ISO form, under the orders that fit the file best."""
    days = written.days
    today = dt.date.today()
    future = np.flatnonzero(days > np.datetime64(today)).tolist()
    faults = defaultdict(list)
    for place, text in written.unread.items():
        meanings = {order: day for order, day in days_by_order(text).items() if order in orders}
        day = meanings.get(orders[0])
        if len(set(meanings.values())) > 1:
            choices = " or ".join(f"{setting.format(order)} (for {day})" for order, day in meanings.items())
            problem = f"the day and month of {text!r} can't be told apart. Set {choices}."
            _refuse_first(table, written.rows([place]), problem)
        elif day and day > today and _is_short_future_year(written, place, may_be_future):
            problem = f"{text!r} has a two-digit year, and {day} is in the future. Write the years with four digits."
            _refuse_first(table, written.rows([place]), problem)
        last = day or (month_end(text) if months else None)
        if not last:
            faults[f"{_fault(text, orders[0])}. Write it like 2024-03-31."].append(place)
            continue
        days[place] = np.datetime64(last)
        first = day or last.replace(day=1)
        if first > today:
            future.append(place)
    if future:
        table.note_cells(_must_be_past(written, future, may_be_future), written.cells, f"{{}} {_FUTURE}")
        if not np.any(may_be_future):
            days[future] = NO_DAY
    for fault, places in faults.items():
        table.note_cells(written.rows(places), written.cells, f"{{}} {fault}")
    return written.stamps._replace(day=days[written.day_places])


def _refuse_first(table: InputTable, rows: np.ndarray, problem: str) -> None:
    if rows.any():
        raise table.refuse(int(rows.argmax()), problem)


def _is_short_future_year(written: _Written, place: int, may_be_future: np.ndarray | bool) -> bool:
    """Return whether a future day has a two-digit year, and stands on a row that must be in the past."""
    has_full_year = re.search(r"\d{4}", written.unread[place])
    return not has_full_year and bool(_must_be_past(written, [place], may_be_future).any())


def _must_be_past(written: _Written, places: list[int], may_be_future: np.ndarray | bool) -> np.ndarray:
    return written.rows(places) & np.logical_not(may_be_future)


def _fault(text: str, order: DateOrder) -> str:
    if days_by_order(text):
        return f"does not fit the order {order} of this file"
    if month_end(text):
        return "is a month, not a day"
    return "is a bare number, and its date would be a guess" if re.fullmatch(r"[\d.]+", text) else "is not a date"
