"""When each text appeared. Where a time can be read in two ways, the later stands, so that no trade precedes it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from recall_pipeline.market.read_log import ReadLog
from recall_pipeline.market.source_files import days_in_zone, written_moments
from recall_pipeline.tables.dates import Timestamps
from recall_pipeline.tables.names import word
from recall_pipeline.tables.table import InputTable, quoted

# For many filers, EDGAR writes New York's clock and marks it with Z.
_EDGAR_COLUMN, _EDGAR_ZONE = "acceptancedatetime", "America/New_York"


@dataclass
class PublicationTimes:
    zone: str | None  # The texts', as the user gave it.
    exchange: str | None
    for_events: bool
    read_log: ReadLog

    def read(self, table: InputTable, dates: str, stamps: Timestamps) -> pd.DataFrame:
        """Return each line's time as it is written, for `resolve`."""
        # Files that know only the day often write midnight.
        timed, zoned = stamps.clock > 0, np.isfinite(stamps.offset)
        unzoned = (timed & ~zoned)[stamps.places]
        if self.for_events and not self.zone and unzoned.any():
            row = int(unzoned.argmax())
            raise table.refuse(
                row,
                f"the time of {quoted(table.column(dates), row)} is in no known zone, and the trade depends on it. "
                f"Give --text-timezone, such as UTC or {self.exchange}.",
            )
        written = np.where(timed, written_moments(stamps), (stamps.day + 1).astype("M8[s]") - 1)
        columns = {"written": written, "timed": timed, "offset": np.where(zoned, stamps.offset, np.nan)}
        times = pd.DataFrame({name: values[stamps.places] for name, values in columns.items()})
        return times.assign(from_edgar=word(dates) == _EDGAR_COLUMN)

    def resolve(self, times: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """Return the day of each text of all the files, and its moment in UTC."""
        written = times["written"].to_numpy("M8[s]")
        timed, offset = times["timed"].to_numpy(), times["offset"].to_numpy()
        zoned = ~np.isnan(offset)
        days = written.astype("M8[D]")
        stated = written - np.nan_to_num(offset).astype("m8[s]")
        moments = np.where(zoned, stated, _in_utc(written, self.zone or self.exchange or "UTC"))
        if not zoned.all():
            self.read_log.applied.add("--text-timezone")
        maybe_not_utc, zone = self._maybe_not_utc(timed, offset, times["from_edgar"].to_numpy())
        if maybe_not_utc.any() and self.exchange:
            local = _in_utc(written, zone)
            self._note_zone_used(zone, (local > moments)[maybe_not_utc].any())
            moments = np.where(maybe_not_utc, np.maximum(moments, local), moments)
        if self.exchange:
            moments = np.where(timed, moments, np.maximum(moments, _in_utc(written, self.exchange)))
            days = np.where(timed, np.maximum(days, days_in_zone(moments, self.exchange)), days)
            if timed.any():
                self.read_log.applied.add("--timezone")
        return days, moments

    def _maybe_not_utc(self, timed: np.ndarray, offset: np.ndarray, from_edgar: np.ndarray) -> tuple[np.ndarray, str]:
        """Return which times are marked as UTC and may be another zone's, and that zone."""
        as_utc = timed & (offset == 0)
        if self.zone in ("UTC", "Etc/UTC"):
            self.read_log.applied.add("--text-timezone")
            return np.zeros(len(timed), bool), "UTC"
        # If every time is marked so, the option can only mean that the mark is false.
        if self.zone and as_utc.any() and (as_utc == timed).all():
            self.read_log.applied.add("--text-timezone")
            return as_utc, self.zone
        if self.zone and (as_utc & ~from_edgar).any():
            self.read_log.note(
                f"--text-timezone {self.zone} is not applied to the times marked as UTC, since others are not marked "
                "so. If the mark is false, remove it."
            )
        return as_utc & from_edgar, _EDGAR_ZONE

    def _note_zone_used(self, zone: str, is_later: bool) -> None:
        if not is_later:
            self.read_log.note(
                f"--text-timezone {zone} is not applied: the texts' times are marked as UTC, and it would make them "
                "earlier. If the mark is false, remove it."
            )
        elif zone == self.zone:
            self.read_log.note(
                f"Times that are marked as UTC are read in {zone}, as --text-timezone says. "
                "If the mark is true, give --text-timezone UTC."
            )
        else:
            self.read_log.note(
                f"EDGAR often marks New York's time as UTC, so its times are read in {zone}, which is later. "
                "If the mark is true, give --text-timezone UTC."
            )


def _in_utc(local: np.ndarray, zone: str) -> np.ndarray:
    """Convert local times to UTC. An hour that comes twice is taken as the later one."""
    zoned = pd.DatetimeIndex(local).tz_localize(zone, ambiguous=np.zeros(len(local), bool), nonexistent="shift_forward")
    return zoned.tz_convert(None).to_numpy("M8[s]")
