"""The spellings of a day, a month, a time and a zone."""

import datetime as dt
import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser

from recall_pipeline.study.layout import DateOrder
from recall_pipeline.study.validators import last_day
from recall_pipeline.tables.cells import Cells, as_mask, concatenated

ORDERS: tuple[DateOrder, ...] = get_args(DateOrder)
YEARS = range(1800, 2200)
_NUMERIC = re.compile(r"(\d{1,4})[-/.年] ?(\d\d?)[-/.月] ?(\d{4}|\d\d?)[.日]?(?:(?:T|,? +)\d.*)?", re.IGNORECASE)
_MONTH = re.compile(r"(\d{4})[-/M]?(\d\d)|(\d\d?)[-/](\d{4})|([a-z]{3})[a-z]*[-. ]+(\d{4})", re.IGNORECASE)
_COMPACT = r"^((?:18|19|20)\d\d)(0[1-9]|1[0-2])([0-2]\d|3[01])T?([01]\d|2[0-3])([0-5]\d)([0-5]\d)?(Z?)$"
CLOCK = (
    r"(?i)^(?P<day>.*?)(?:T|,? +(?:at +)?)(?P<hour>[01]?\d|2[0-3]):(?P<minute>[0-5]\d)"
    r"(?::(?P<second>[0-5]\d(?:\.\d+)?))?"
    r" *(?P<half>[ap]\.?m\.?)? *(?P<zone>[a-z]{0,4} ?(?:[-+]\d\d?:?(?:\d\d)?)?)$"
)
# Hours from UTC. CST, IST and BST each name several zones.
_ZONES = {"Z": 0, "UTC": 0, "GMT": 0, "EST": -5, "EDT": -4, "PST": -8, "PDT": -7, "CET": 1, "CEST": 2, "JST": 9}
UNKNOWN_ZONE = np.inf
_UNIX_UNITS = (1, 1e3, 1e6, 1e9)  # In a second.
_LAST_UNIX_SECOND = 5e9

DaysByOrder = dict[DateOrder, dt.date]


def from_words(text: str) -> dt.datetime:
    """Parse a date with a month's name or of eight digits. Raises ValueError if a part is missing."""
    with warnings.catch_warnings(action="ignore", category=parser.UnknownTimezoneWarning):
        # Two different defaults expose a missing day, month or year.
        first, second = (parser.parse(text, default=dt.datetime(2000 + n, 1 + 2 * n, 1 + n)) for n in (0, 1))
    if first.date() != second.date() or not re.search(r"(?i)[a-z]{3}|^\d{8}(?!\d)", text):
        raise ValueError(text)
    return first


def _in_order(parts: Sequence[str], order: DateOrder) -> dt.date:
    named = dict(zip(order, parts, strict=True))
    if len(named["d"]) > 2 or len(named["m"]) > 2 or len(named["y"]) not in (2, 4):
        raise ValueError(parts)
    year = int(named["y"])
    if year <= 99:
        year += 2000 if year < 69 else 1900
    return dt.date(year, int(named["m"]), int(named["d"]))


@lru_cache(maxsize=2**15)
def days_by_order(text: str) -> DaysByOrder:
    """Return the day that `text` means under each order of day, month and year that can read it."""
    text = " ".join(text.split())
    found: DaysByOrder = {}
    match = _NUMERIC.fullmatch(text) or re.fullmatch(r"(\d{4})(\d\d)(\d\d)(?:\.0*)?", text)
    for order in ORDERS:
        with suppress(ValueError, OverflowError):
            if not match:
                day = from_words(text).date()
                return dict.fromkeys(ORDERS, day) if day.year in YEARS else {}
            day = _in_order(match.groups(), "ymd" if len(match[1]) == 4 else order)
            if day.year in YEARS:
                found[order] = day
    return found


def month_end(text: str) -> dt.date | None:
    """Return the last day of a month written as 202403, 2024-03, 3/2024 or Mar 2024."""
    with suppress(ValueError):
        if match := _MONTH.fullmatch(text):
            month = match[2] or match[3] or dt.datetime.strptime(match[5], "%b").month
            day = last_day(f"{match[1] or match[4] or match[6]}-{month}")
            return day if day.year in YEARS and int(month) else None
    return None


def spelled_out(values: Cells) -> Cells:
    """Rewrite compact times, a spreadsheet's serial days and Unix times as a day and a time."""
    values = pc.utf8_ltrim(values, "'")
    is_number = pc.match_substring_regex(values, r"^-?\d+(\.\d+)?$")
    compact = pc.match_substring_regex(values, _COMPACT)
    numbers = pc.if_else(is_number, values, None).cast(pa.float64()).to_numpy(zero_copy_only=False)
    # A few Unix times of 1976 look like compact ones.
    if as_mask(compact).any() and as_mask(compact)[numbers > 1e11].all():
        spelled = pc.replace_substring_regex(values, _COMPACT, r"\1-\2-\3 \4:\5:\6\7")
        return pc.replace_substring_regex(spelled, r":(Z?)$", r"\1")
    serial = (numbers >= 10_000) & (numbers < 100_000)
    seconds = np.full(len(numbers), np.nan)
    # SAS and Stata count days from 1960 and R from 1970. Only a number too large for them must be a spreadsheet's.
    if (numbers[serial] > (dt.date.today() - dt.date(1960, 1, 1)).days).any():
        seconds[serial] = np.round((numbers[serial] - 25_569) * 86_400)
    unix = _unix_seconds(numbers)
    serial &= np.isnan(unix)
    seconds = np.where(np.isnan(unix), seconds, unix)
    if np.isnan(seconds).all():
        return values
    moments = pa.array(seconds, from_pandas=True).cast(pa.int64()).cast(pa.timestamp("s")).cast(values.type)
    return pc.coalesce(pc.if_else(serial, moments, concatenated(moments, "Z")), values)


def _unix_seconds(numbers: np.ndarray) -> np.ndarray:
    """Return Unix times in seconds, and NaN for other numbers. From March 1973 on, size gives the unit."""
    seconds = np.full(len(numbers), np.nan)
    for per_second in _UNIX_UNITS:
        fits = (numbers >= 1e8 * per_second) & (numbers < _LAST_UNIX_SECOND * per_second)
        seconds[fits] = np.floor(numbers[fits] / per_second)
    others = ~np.isnan(numbers) & np.isnan(seconds) & (numbers != 0)
    if not others.any():
        return seconds
    # An earlier time could be any number. It is taken for one only among others that fall on the quarter-hour, as
    # bars do, in the unit of the column's largest.
    largest = np.nanmax(np.abs(numbers))
    per_second = next((unit for unit in _UNIX_UNITS if largest < _LAST_UNIX_SECOND * unit), _UNIX_UNITS[-1])
    scaled = numbers / per_second
    early = (scaled < 1e8) & (scaled > -_LAST_UNIX_SECOND) & (scaled % 900 == 0)
    if not (numbers < 0).any():
        early &= numbers != 0  # More often a missing time than the first second of 1970.
    if early[others].mean() > 0.5 and (early | (scaled >= 1e8)).sum() >= 3:
        seconds[early] = scaled[early]
    return seconds


def zone_offset(zone: str) -> float:
    """Return a zone's seconds ahead of UTC: NaN for no zone, and UNKNOWN_ZONE for an unknown name."""
    name, sign, hours, minutes = re.fullmatch(r"([A-Z]*) ?(?:([-+])(\d\d?):?(\d\d)?)?", zone.upper()).groups()  # type: ignore[union-attr]
    if sign:
        return int(f"{sign}1") * (int(hours) * 3600 + int(minutes or 0) * 60)
    return 3600 * _ZONES.get(name, UNKNOWN_ZONE) if name else np.nan
