"""An exchange's trading days, and the times of its opening and closing bells."""

import datetime as dt
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from recall_pipeline.errors import InputError
from recall_pipeline.tables.zones import utc_offsets

# Longer than any holiday, so that the bells before the first price and after the last are among the sessions.
_DAYS_BEFORE, _DAYS_AHEAD = 14, 30
# A future's daily close is its settlement, hours before the closing bell. A currency's is struck where its vendor is.
_CLOSES_ARE_NOT_BELLS = ("CMES", "IEPA", "XCBF", "XEEE", "XEUR", "us_futures", "24/5")
_NEVER_SHUT = ("24/5", "24/7")
_NO_MOMENT = np.datetime64("NaT", "s")


def exchange_calendar(name: str, first: str, last: str) -> Any:
    import exchange_calendars  # type: ignore[import-untyped]

    spellings = {known.casefold(): known for known in exchange_calendars.get_calendar_names()}
    if name.casefold() not in spellings:
        known = ", ".join(exchange_calendars.get_calendar_names(include_aliases=False))
        raise InputError(f"--calendar {name!r} is unknown. Give an exchange's code: {known}.")
    try:
        return exchange_calendars.get_calendar(spellings[name.casefold()], start=first, end=last)
    except (ValueError, exchange_calendars.errors.CalendarError) as error:
        raise InputError(
            f"The calendar {name} does not cover {first} to {last} ({error}). Shorten the prices."
        ) from None


def _any_month(name: str) -> Any:
    return exchange_calendar(name, "2022-06-01", "2022-06-30")


def exchange_zone(name: str) -> str:
    return str(_any_month(name).tz)


def require_close_time(name: str, close_time: dt.time | None) -> None:
    """Raise an error if a trade at the file's close could be taken to follow news that came after that close."""
    if close_time is None and _any_month(name).name in _CLOSES_ARE_NOT_BELLS:
        raise InputError(
            f"On {name}, a daily close is often struck hours before the closing bell, so a trade could start before "
            f"its news. Give the time of the file's closes in {exchange_zone(name)} or in --timezone: such as "
            "--close-time 15:00 for a settlement, or --close-time 17:00 --timezone America/New_York for a currency."
        )


@dataclass(frozen=True)
class Sessions:
    """An exchange's trading days. `bells` has the time in UTC of each one's open, and then of its close."""

    name: str
    zone: str
    days: np.ndarray
    bells: np.ndarray

    @classmethod
    def around(
        cls, days: np.ndarray, name: str, close_time: dt.time | None = None, zone: str | None = None
    ) -> "Sessions | None":
        """Return the sessions from weeks before these days to weeks after, as far as the calendar has any.

        With `close_time`, a day closes at that time in `zone`, or in the exchange's own.
        """
        if not len(days):
            return None
        covered = _any_month(name)
        first = max(days.min() - _DAYS_BEFORE, np.datetime64(covered.bound_min() or "1700-01-01", "D"))
        last = min(days.max() + _DAYS_AHEAD, np.datetime64(covered.bound_max() or "2200-01-01", "D"))
        if first >= last:
            return None
        calendar = exchange_calendar(name, str(first), str(last))
        opens, closes = (calendar.schedule[bell].dt.tz_convert(None).to_numpy("M8[s]") for bell in ("open", "close"))
        if close_time is not None:
            opens, closes = _with_close_time(calendar, opens, closes, close_time, zone or str(calendar.tz))
        bells = np.column_stack([opens, closes]).ravel()
        return cls(name, str(calendar.tz), calendar.schedule.index.to_numpy("M8[D]"), bells)

    @cached_property
    def spelled_bells(self) -> np.ndarray:
        """The bells as text, which all the rows share."""
        return np.datetime_as_string(self.bells, timezone="UTC").astype(object)

    @cached_property
    def shut_days(self) -> np.ndarray:
        """The weekends and holidays between the first session and the last."""
        return np.setdiff1d(np.arange(self.days[0], self.days[-1]), self.days)

    @cached_property
    def hours_ahead_of_utc(self) -> float:
        return (ZoneInfo(self.zone).utcoffset(dt.datetime(2022, 1, 15)) or dt.timedelta()) / dt.timedelta(hours=1)

    def closes_of(self, days: np.ndarray) -> np.ndarray:
        """Return each day's closing bell, or NaT for a day that is no session."""
        places = np.searchsorted(self.days, days).clip(max=len(self.days) - 1)
        return np.where(self.days[places] == days, self.bells[2 * places + 1], _NO_MOMENT)

    def next_after(self, days: np.ndarray) -> np.ndarray:
        """Return the place of the first session after each day, or -1 for a day outside these sessions."""
        places = np.searchsorted(self.days, days, "right")
        return np.where((places > 0) & (places < len(self.days)), places, -1)


def _with_close_time(
    calendar: Any, opens: np.ndarray, closes: np.ndarray, time: dt.time, zone: str
) -> tuple[np.ndarray, np.ndarray]:
    """Return the opening and the closing bells, where the file's closes are struck at this time of day."""
    minutes = 60 * time.hour + time.minute or 24 * 60  # Midnight ends its day.
    local = calendar.schedule.index.to_numpy("M8[s]") + np.timedelta64(minutes, "m")
    struck = local - utc_offsets(local, np.nan, zone)
    is_half_day = calendar.schedule.index.isin(calendar.early_closes)
    struck = np.where(is_half_day, np.minimum(struck, closes), struck)
    if calendar.name in _NEVER_SHUT:
        day_before = local - np.timedelta64(1, "D")
        return day_before - utc_offsets(day_before, np.nan, zone), struck
    if (struck <= opens).mean() > 0.5:
        raise InputError(
            f"--close-time {time:%H:%M} in {zone} is before {calendar.name} opens. Correct it, or give its --timezone."
        )
    return np.maximum(opens, np.r_[opens[0], struck[:-1]]), np.maximum(struck, opens)
