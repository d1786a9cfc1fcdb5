"""Which rows fall before or after a day, such as a model's training cutoff."""

import datetime as dt
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np


class Period(NamedTuple):
    """The rows that are asked after the day `after` and resolved by the end of the day `until`. None is no limit."""

    after: dt.date | None = None
    until: dt.date | None = None


ALWAYS = Period()


@dataclass(frozen=True, eq=False)
class RowDates:
    """The days of a study's rows, as written. Each array has one `datetime64[D]` a row, and NaT where it is unknown.

    A row is asked on its day in `dates` and resolved on its day in `outcome_dates`. `earliest` is the row's date, or
    for an undated row the first day on which it can have been asked.
    """

    dates: np.ndarray
    outcome_dates: np.ndarray
    earliest: np.ndarray

    @cached_property
    def dated(self) -> np.ndarray:
        """Return a mask of the rows that have a date."""
        return ~np.isnat(self.dates)

    @cached_property
    def resolved_on(self) -> np.ndarray:
        """Return the day on which each row's outcome was known. A row that doesn't say gets its own date."""
        return np.where(np.isnat(self.outcome_dates), self.dates, self.outcome_dates)

    def clean(self, cutoff: dt.date) -> np.ndarray:
        """Return a mask of the rows that were asked after the cutoff, so that a model can't have seen them."""
        return self.earliest > np.datetime64(cutoff)

    def exposed(self, cutoff: dt.date) -> np.ndarray:
        """Return a mask of the rows that were resolved by the cutoff, so that a model may have seen their outcomes.

        A row that was asked by the cutoff and resolved after it is neither exposed nor clean.
        """
        return self.dated & (self.resolved_on <= np.datetime64(cutoff))

    def within(self, period: Period) -> np.ndarray:
        """Return a mask of the rows that were asked after the period's start and resolved by its end."""
        rows = self.clean(period.after) if period.after else np.ones(len(self.dates), bool)
        return rows & self.exposed(period.until) if period.until else rows
