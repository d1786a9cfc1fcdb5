"""From days and times as they were written to moments in UTC."""

import numpy as np
import pandas as pd

from recall_pipeline.tables.dates import END_OF_DAY, Timestamps


def utc_offsets(local: np.ndarray, written: np.ndarray | float, timezone: str, latest: bool = False) -> np.ndarray:
    """Return how far each local time is ahead of UTC: by the offset written with it, or else by that of `timezone`.

    A time in the hour that the clocks repeat is taken for the earlier moment, or with `latest` for the later.
    """
    of_zone = np.zeros(len(local))
    if timezone != "UTC":
        is_summer_time = np.full(len(local), not latest)
        zoned = pd.DatetimeIndex(local).tz_localize(timezone, ambiguous=is_summer_time, nonexistent="shift_forward")
        of_zone = np.nan_to_num((local - zoned.tz_convert(None).to_numpy("M8[s]")) / np.timedelta64(1, "s"))
    return np.where(np.isfinite(written), written, of_zone).astype("m8[s]")


def in_utc(stamps: Timestamps, timezone: str, has_times: bool | None = None, latest: bool = False) -> np.ndarray:
    """Return each row's moment in UTC. A day with no time stands for its last second in `timezone`.

    `has_times` says whether midnight is a time of day. By default it is, if the column has other times.
    """
    if has_times is None:
        has_times = stamps.has_times
    is_timed = ~np.isnan(stamps.clock) & has_times
    local = stamps.day.astype("M8[s]") + np.where(is_timed, np.nan_to_num(stamps.clock).astype("m8[s]"), END_OF_DAY)
    offsets = utc_offsets(local, np.where(is_timed, stamps.offset, np.nan), timezone, latest)
    return (local - offsets)[stamps.places]


def ends_of_days_before(days: np.ndarray, timezone: str) -> np.ndarray:
    """Return the last second before each day begins in `timezone`, in UTC."""
    local = days.astype("M8[s]") - np.timedelta64(1, "s")
    return local - utc_offsets(local, np.nan, timezone)


def entries_in_utc(rows: pd.DataFrame, timezone: str) -> np.ndarray:
    """Return the moment up to which each row's question may draw on the world: its entry, or an earlier deadline.

    The `entry_time` of a row with only a day is 23:59:59 in every zone. Here it is the end of that day in `timezone`.
    """
    entries = rows["entry_time"].to_numpy("M8[s]")
    has_only_a_day = entries - rows["date"].to_numpy("M8[s]") == END_OF_DAY
    offsets = utc_offsets(entries, np.where(has_only_a_day, np.nan, 0), timezone)
    return np.minimum(entries - offsets, rows["deadline"].to_numpy("M8[s]"))
