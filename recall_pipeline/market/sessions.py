"""An exchange's trading days, and the times of its opening and closing bells."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from recall_pipeline.errors import InputError
from recall_pipeline.market.series import Series

# Longer than any holiday, so that the bell after the last price is among the sessions.
_DAYS_AHEAD = 30


def exchange_calendar(name: str, first: str, last: str) -> Any:
    import exchange_calendars  # type: ignore[import-untyped]

    try:
        return exchange_calendars.get_calendar(name.upper(), start=first, end=last)
    except exchange_calendars.errors.InvalidCalendarName:
        known = ", ".join(exchange_calendars.get_calendar_names(include_aliases=False))
        raise InputError(f"--calendar {name!r} is unknown. Give an exchange's code: {known}.") from None
    except (ValueError, exchange_calendars.errors.CalendarError) as error:
        raise InputError(
            f"The calendar {name} does not cover {first} to {last} ({error}). Shorten the prices."
        ) from None


def _any_month(name: str) -> Any:
    return exchange_calendar(name, "2022-06-01", "2022-06-30")


def exchange_zone(name: str) -> str:
    return str(_any_month(name).tz)


def days_covered(name: str) -> tuple[np.datetime64, np.datetime64]:
    """Return the first and the last day for which the exchange's holidays are known."""
    calendar = _any_month(name)
    first, last = calendar.bound_min() or "1700-01-01", calendar.bound_max() or "2200-01-01"
    return np.datetime64(first, "D"), np.datetime64(last, "D")


@dataclass(frozen=True)
class Sessions:
    """An exchange's trading days. `bells` has the time in UTC of each one's open, and then of its close."""

    days: np.ndarray
    bells: np.ndarray

    @classmethod
    def of(cls, name: str, first: np.datetime64, last: np.datetime64) -> "Sessions":
        """Return the sessions from `first` to `last`, and those of the next weeks as far as they are known."""
        ahead = max(last, min(last + _DAYS_AHEAD, days_covered(name)[1]))
        schedule = exchange_calendar(name, str(first), str(ahead)).schedule
        bells = [schedule[bell].dt.tz_convert(None).to_numpy("M8[s]") for bell in ("open", "close")]
        return cls(schedule.index.to_numpy("M8[D]"), np.column_stack(bells).ravel())

    @cached_property
    def spelled_bells(self) -> np.ndarray:
        """The bells as text, which all the rows share."""
        return np.datetime_as_string(self.bells, timezone="UTC").astype(object)

    def prices(self, series: Series) -> tuple[np.ndarray, np.ndarray]:
        """Return the series' level at each bell, NaN where it has none, and each session's place in the series."""
        places = np.searchsorted(series.days, self.days).clip(max=len(series.days) - 1)
        opens = np.full(len(places), np.nan) if series.opens is None else series.opens[places]
        levels = np.column_stack([opens, series.levels[places]])
        levels[series.days[places] != self.days] = np.nan
        return levels.ravel(), places

    def next_after(self, days: np.ndarray) -> np.ndarray:
        """Return the place of the first session after each day, or -1 for a day outside these sessions."""
        places = np.searchsorted(self.days, days, "right")
        return np.where((places > 0) & (places < len(self.days)), places, -1)
