"""Where a subject's values stop for too long: between two of them, or before the end of the files."""

from dataclasses import replace

import numpy as np

from recall_pipeline.market.options import RowRecipe
from recall_pipeline.market.series import LONGEST_DAILY_STEP, Prices, Series, is_regular, weekdays_missed

# Markets shut for up to 11 days at the Lunar New Year.
LONGEST_HOLIDAY = 12
LONGEST_STEP = {"day": LONGEST_DAILY_STEP, "week": 10, "month": 45}


def period_numbers(days: np.ndarray, every: str, from_sunday: bool = False) -> np.ndarray:
    """Return a number for each day's month, or for its week, which starts on Monday or `from_sunday`."""
    if every == "month":
        return days.astype("M8[M]").astype(int)
    return (days.astype(int) + (4 if from_sunday else 3)) // 7


def gaps(closes: Series, weekdays: np.ndarray, recipe: RowRecipe) -> np.ndarray:
    """Return for each value but the first whether too long has passed since the one before."""
    apart = np.diff(closes.days).astype(int)
    if recipe.max_gap:
        return apart > recipe.max_gap
    found = _usual_gaps(closes, apart, weekdays, recipe)
    if closes.delisted:
        found[-1:] = False  # Trading is often halted first, and a holder bears the loss all the same.
    return found


def _usual_gaps(closes: Series, apart: np.ndarray, weekdays: np.ndarray, recipe: RowRecipe) -> np.ndarray:
    if recipe.every in ("week", "month"):
        too_long = apart > max(LONGEST_HOLIDAY, LONGEST_STEP[recipe.every])
        return too_long | (np.diff(period_numbers(closes.days, recipe.every, closes.starts_weeks_on_sunday)) > 1)
    spacing = closes.spacing
    if not closes.is_daily:
        return (apart > spacing * (1.75 if is_regular(closes.days) else 4)) | (recipe.every == "day")
    return (apart > LONGEST_HOLIDAY) | (weekdays_missed(closes.days, weekdays) > 3)


def is_current(series: Series, prices: Prices, recipe: RowRecipe) -> bool:
    """Return whether more values of the series can be expected: it is listed, and no gap has opened since its last."""
    if series.delisted or not len(series.days):
        return False
    if series.days[-1] == prices.last_day:
        return True
    extended = replace(series, days=np.r_[series.days, prices.last_day])
    return len(series.days) > 1 and not gaps(extended, prices.weekdays, replace(recipe, every="row"))[-1]


def may_have_open_rows(prices: Prices, recipe: RowRecipe) -> list[bool]:
    """Return for each subject whether its newest questions are written though they have no outcome yet."""
    if not recipe.with_open_rows or (prices.benchmark and not is_current(prices.benchmark, prices, recipe)):
        return [False] * len(prices.series)
    # Where a ticker has passed to another security, only its latest holder is asked about.
    with_values = [series for series in prices.series if series.is_named().any()]
    by_time = sorted(with_values, key=lambda series: (series.days[series.is_named()][-1], series.days[0]))
    holders = {series.name: series for series in by_time}
    return [holders.get(series.name) is series and is_current(series, prices, recipe) for series in prices.series]
