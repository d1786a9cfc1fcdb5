"""The two moments that decide whether an answer is live: its row's deadline, and when it was recorded."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recall_pipeline.rows.labels import Roles
from recall_pipeline.tables.cells import Cells, chunks_of, texts
from recall_pipeline.tables.date_forms import UNKNOWN_ZONE
from recall_pipeline.tables.dates import (
    DATE_ORDER_SETTING,
    NO_DAY,
    Timestamps,
    order_shown_by,
    read_timestamps,
    shows_times,
)
from recall_pipeline.tables.table import quoted
from recall_pipeline.tables.zones import ends_of_days_before, in_utc, utc_offsets

_SAMPLE = 20_000


def _read_stamps(roles: Roles, role: str) -> Timestamps:
    table, layout, cells = roles.table, roles.layout, roles.cells(role)
    order = layout.date_order or order_shown_by(roles.cells("date"))
    [stamps] = read_timestamps(table, [cells], order, DATE_ORDER_SETTING, may_be_future=True)
    if layout.timezone == "UTC":
        table.note_cells(
            (stamps.offset == UNKNOWN_ZONE)[stamps.places],
            cells,
            f"the zone of the {role} {{}} is not clear. Write its offset, such as -05:00, or set `timezone`.",
        )
    return stamps


def _latest_exits(start: Timestamps, steps: int, timezone: str) -> np.ndarray:
    """Return for rows with no outcome_date a moment by which a return of so many steps has surely ended, or NaT.

    It is the end of the day that many of the file's days later, or that many weekdays if those take longer.
    """
    days = np.unique(start.day[~np.isnat(start.day)])
    later = np.r_[days, NO_DAY][np.minimum(np.searchsorted(days, start.day) + steps, len(days))]
    later = np.maximum(later, np.busday_offset(start.day, steps, "backward"))
    return ends_of_days_before(later + 1, timezone)[start.places]


def _default_deadlines(start: Timestamps, exits: np.ndarray, timezone: str) -> np.ndarray:
    """Return each row's entry, or the end of its day if it has only a day.

    Where the outcome falls within that day, it may be known at any time of it, so the day before is taken.
    """
    deadlines = in_utc(start, timezone)
    has_only_a_day = np.isnan(start.clock)[start.places] | (not start.has_times)
    ends_that_day = has_only_a_day & (deadlines >= exits)
    if ends_that_day.any():
        deadlines[ends_that_day] = ends_of_days_before(start.days[ends_that_day], timezone)
    return deadlines


def read_deadlines(roles: Roles, start: Timestamps, exits: np.ndarray) -> np.ndarray:
    """Return each row's deadline in UTC. `start` has the rows' dates, and `exits` their exits in UTC."""
    timezone = roles.layout.timezone
    defaults = _default_deadlines(start, exits, timezone)
    if not roles.has("deadline"):
        return defaults
    stamps = _read_stamps(roles, "deadline")
    # Tokyo's opening bell is at midnight in UTC.
    stated = in_utc(stamps, timezone, has_times=stamps.has_times or stamps.has_zones)
    cells = roles.cells("deadline")
    roles.table.note(
        stated >= exits,
        lambda row: (
            f"the deadline {quoted(cells, row)} is not before the row's exit, {exits[row]} UTC, so an answer that "
            "knew the outcome would count as live. Give the moment at which the trade starts."
        ),
    )
    if roles.has("return"):
        latest_exits = _latest_exits(start, roles.layout.horizon or 1, timezone)
        roles.table.note_cells(
            np.isnat(exits) & (stated >= latest_exits),
            cells,
            "the deadline {} is after the step that the row's return spans, so an answer that knew the outcome would "
            "count as live. Give the moment at which the trade starts, or add an outcome_date.",
        )
    return np.where(np.isnat(stated), defaults, stated)


def _iso_moments(cells: Cells, timezone: str) -> np.ndarray | None:
    """Return the moments in UTC if the cells are timestamps or all in one ISO form with a time, and otherwise None."""
    if pa.types.is_timestamp(cells.type):
        stamps = cells
    else:
        written = texts(cells)
        written = pc.if_else(pc.equal(written, ""), None, written)
        if not pc.all(pc.match_substring(written, ":"), min_count=0).as_py():
            return None
        for kind in (pa.timestamp("ns", "UTC"), pa.timestamp("ns")):
            with suppress(pa.ArrowInvalid):
                stamps = written.cast(kind)
                break
        else:
            return None
    moments = stamps.cast(pa.timestamp(stamps.type.unit)).to_numpy(zero_copy_only=False).astype("M8[s]")
    return moments if stamps.type.tz else moments - utc_offsets(moments, np.nan, timezone, latest=True)


def read_answer_times(roles: Roles) -> np.ndarray:
    """Return when each answer was recorded, in UTC. Where that is in doubt, it is the later moment."""
    cells, timezone = roles.cells("answered_at"), roles.layout.timezone
    # Each line may have its own time, and Arrow reads the usual spellings in a tenth of the time and memory.
    if shows_times(cells[:_SAMPLE]):
        parts = [_iso_moments(chunk, timezone) for chunk in chunks_of(cells)]
        read = [part for part in parts if part is not None]
        if len(read) == len(parts):
            return np.concatenate(read)
    return in_utc(_read_stamps(roles, "answered_at"), timezone, latest=True)
