"""One subject's values: those that give the labels, and those that were known on the day."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from recall_pipeline.market.sessions import Sessions

# Values that are usually no more days apart than this are daily.
LONGEST_DAILY_STEP = 4
# The most that a price is changed by being written with six decimals, and relatively by being held in 32 bits too.
_SIX_DECIMALS, _SINGLE_PRECISION = 5.1e-7, 1.3e-7


@dataclass(frozen=True)
class Lines:
    """One security's lines in order of their days, with a column for each role that it has values for."""

    name: str
    days: np.ndarray
    columns: dict[str, np.ndarray]
    names: np.ndarray | None = None  # Its name on each line, if that changes.
    subject_id: str = ""

    def at(self, places: np.ndarray | slice) -> "Lines":
        taken = {role: values[places] for role, values in self.columns.items()}
        columns = {role: values for role, values in taken.items() if not np.isnan(values).all()}
        names = None if self.names is None else self.names[places]
        return replace(self, days=self.days[places], columns=columns, names=names)

    def column(self, role: str) -> np.ndarray:
        return self.columns[role] if role in self.columns else np.full(len(self.days), np.nan)

    @property
    def value_roles(self) -> list[str]:
        return [role for role in ("close", "adjusted") if role in self.columns] or ["return"]

    def has_value(self) -> np.ndarray:
        return ~np.isnan(sum(self.column(role) for role in self.value_roles))


@dataclass(frozen=True)
class Series:
    """One security's values in order of their days. `kind` says what a prompt shows: closes, adjusted or returns.

    A security that changed its ticker has a Series under each name, with the same values."""

    name: str
    kind: str
    days: np.ndarray
    levels: np.ndarray  # For labels, so adjusted where the file allows.
    shown: np.ndarray
    opens: np.ndarray | None  # On the scale of `levels`.
    unknown_returns: np.ndarray  # How many returns are unknown up to each day. No label may span one.
    names: np.ndarray | None = None  # Its name on each day, if that changes or another security has had it.
    delisted: bool = False  # Its last level is what a holder was left with.
    goes_below_zero: bool = False
    subject_id: str = ""  # Its permanent id, such as a FIGI.
    untraded: np.ndarray | None = None  # The days with a close at which nobody could trade, if there are any.
    trades_elsewhere: bool = False  # The calendar that was given is not its own.
    starts_weeks_on_sunday: bool = False  # It is set where the series is cut into weeks.
    kept: dict[str, np.ndarray] = field(default_factory=dict)  # The columns that go into its rows as they are.

    def at(self, places: np.ndarray) -> "Series":
        days = self.days[places]
        return replace(
            self,
            days=days,
            levels=self.levels[places],
            shown=self.shown[places],
            opens=None if self.opens is None else self.opens[places],
            unknown_returns=self.unknown_returns[places],
            names=None if self.names is None else self.names[places],
            untraded=None if self.untraded is None else self.untraded[places],
            kept={name: values[places] for name, values in self.kept.items()},
            delisted=self.delisted and len(days) > 0 and days[-1] == self.days[-1],
        )

    def places_of(self, days: np.ndarray) -> np.ndarray:
        """Return the place of each of these days among the series' own, or -1. The series must have some."""
        places = np.searchsorted(self.days, days).clip(max=len(self.days) - 1)
        return np.where(self.days[places] == days, places, -1)

    def is_traded(self) -> np.ndarray:
        """Return whether each day's close could be traded."""
        return np.ones(len(self.days), bool) if self.untraded is None else ~self.untraded

    def is_named(self) -> np.ndarray:
        """Return whether it went by `name` on each day."""
        return np.ones(len(self.days), bool) if self.names is None else self.names == self.name

    @cached_property
    def spacing(self) -> float:
        """The usual number of days between values."""
        return usual_spacing(self.days)

    @cached_property
    def quoted(self) -> np.ndarray:
        """`shown`, with 55.29 for 55.290001. Vendors keep prices in single precision, and write them in double."""
        quoted = self.shown
        for decimals in (5, 4, 3, 2):
            short = np.round(self.shown, decimals)
            with np.errstate(over="ignore"):
                is_its_single = np.abs(short.astype(np.float32) - self.shown) <= _SIX_DECIMALS
            is_noise = is_its_single & np.isclose(short, self.shown, rtol=_SINGLE_PRECISION, atol=0)
            quoted = np.where(is_noise, short, quoted)
        return quoted

    @property
    def is_daily(self) -> bool:
        return self.spacing <= LONGEST_DAILY_STEP


@dataclass(frozen=True)
class Prices:
    series: list[Series]
    benchmark: Series | None
    weekdays: np.ndarray  # Each weekday for which the files have a line.
    sessions: Sessions | None = None

    def sessions_of(self, series: Series) -> Sessions | None:
        """Return the sessions of the calendar that was given, unless the series trades somewhere else."""
        return None if series.trades_elsewhere else self.sessions

    @cached_property
    def last_day(self) -> np.datetime64:
        """The latest day on which any subject, or the benchmark, has a value."""
        every = [*self.series, self.benchmark] if self.benchmark else self.series
        return max(series.days[-1] for series in every if len(series.days))


def weekdays_of(days: np.ndarray) -> np.ndarray:
    """Return each day's weekday, with 0 for Monday."""
    return (days.astype(int) + 3) % 7


def usual_spacing(days: np.ndarray) -> float:
    return float(np.quantile(np.diff(days).astype(int), 0.5, method="lower")) if len(days) > 1 else 1


def is_regular(days: np.ndarray) -> bool:
    """Return whether most of the days are about as far from the next as is usual, as months' ends are."""
    spacing = usual_spacing(days)
    return bool((np.abs(np.diff(days).astype(int) - spacing) <= 0.15 * spacing).mean() >= 0.7)


def weekdays_missed(days: np.ndarray, weekdays: np.ndarray) -> np.ndarray:
    """Return for each day but the first how many of `weekdays` lie between it and the one before."""
    return np.searchsorted(weekdays, days[1:]) - np.searchsorted(weekdays, days[:-1], "right")
