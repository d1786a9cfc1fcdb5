"""The calendar of a study's times of entry: its trading days, and the spacing that a horizon counts in."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

DAY = np.timedelta64(86_400, "s")
# Entries are regular if this share of the gaps between them is within this much of the median gap.
_REGULAR_SHARE, _REGULAR_WITHIN = 0.7, 0.25
# A market's file may have a stray weekend date. One with more than this share trades on every day.
_MOST_WEEKEND_DAYS = 0.05

Step = Literal["bar", "trading day", "period"]


def end_of_day(days: np.ndarray) -> np.ndarray:
    """Return 23:59:59 on each of these days, which is the time given to a date that has none."""
    return days.astype("M8[s]") + (DAY - 1)


@dataclass(frozen=True)
class Calendar:
    """The distinct times at which rows are entered, in order, as `datetime64[s]`: the `moments`.

    `has_bars` says that the rows are intraday bars, so that a subject has several outcomes in one day.
    """

    moments: np.ndarray
    has_bars: bool

    @cached_property
    def _weekmask(self) -> str:
        days = np.unique(self.moments.astype("M8[D]"))
        weekend_days = np.count_nonzero(~np.is_busday(days))
        return "1111111" if weekend_days > _MOST_WEEKEND_DAYS * len(days) else "1111100"

    def trading_time(self, moments: np.ndarray) -> np.ndarray:
        """Return each time as a number of trading days since 1970, with the fraction of its day.

        Weekends add nothing, unless the study has entries on them. Holidays are not known, and count as trading days.
        """
        days = moments.astype("M8[D]")
        fractions = np.where(np.is_busday(days, self._weekmask), (moments - days) / DAY, 0)
        return np.busday_count(np.datetime64("1970-01-01"), days, self._weekmask) + fractions

    @cached_property
    def _regular_gap(self) -> float | None:
        """Return the median trading days between entries. None unless they keep one gap, or the same times of day."""
        gaps = np.diff(self.trading_time(self.moments))
        if not len(gaps):
            return None
        usual = float(np.median(gaps))
        if round(usual, 1) < 1 and not self.has_bars:
            return None
        days = self.moments.astype("M8[D]")
        times_of_day = len(np.unique(self.moments - days))
        same_times = times_of_day > 1 and len(days) >= _REGULAR_SHARE * times_of_day * len(np.unique(days))
        same_gap = np.mean(np.abs(gaps - usual) <= _REGULAR_WITHIN * usual) >= _REGULAR_SHARE
        return usual if same_gap or same_times else None

    @property
    def step(self) -> Step:
        """Return the unit of a horizon: a bar or a period for regular entries other than daily, or a trading day."""
        if self._regular_gap is None or round(self._regular_gap, 1) == 1:
            return "trading day"
        return "bar" if self._regular_gap < 1 else "period"

    def after(self, steps: int) -> np.ndarray:
        """Return, for each time of entry, the time that lies `steps` units of `step` later."""
        if self._regular_gap is None:
            days = self.moments.astype("M8[D]")
            return np.busday_offset(days, steps, "backward", self._weekmask) + (self.moments - days)
        # Counting the entries themselves skips the holidays and the nights.
        beyond = self.moments[-1] + np.median(np.diff(self.moments)) * np.arange(1, steps + 1)
        return np.concatenate([self.moments, beyond])[steps:]
