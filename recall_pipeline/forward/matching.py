"""Find the rows that were once asked among those that the study has now.

A market row is a bet on a subject, an entry and an exit, whatever its prompt has become. A yes/no question is its
wording.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from recall_pipeline.rows.columns import OUTCOME_COLUMNS
from recall_pipeline.rows.ids import positions_of
from recall_pipeline.tables.dates import END_OF_DAY
from recall_pipeline.tables.zones import utc_offsets

TIMES = dict.fromkeys(["date", "outcome_date", "entry_time", "exit_time", "deadline"], "M8[s]")
# What the forward test reads of a row, besides its outcome.
ROW_FIELDS = ["row_id", "subject", "subject_id", "prompt", "yes_no", *TIMES]
# What two rows must share besides their entry and their subject. The closest likeness is tried first.
_LIKENESSES: tuple[list[str], ...] = (["prompt", "holding"], ["prompt"], ["holding"], [])
# An exit that was stated in advance may be off by a holiday and a weekend.
_EXIT_SLACK = pd.Timedelta(days=3)
# Rows that are usually held this many times as long as before have another horizon.
_OTHER_HORIZON = 1.6


@dataclass(frozen=True)
class StudyRows:
    """A study's rows, with the `resolved` ones first and in their order. An open row's outcome is NaN."""

    table: pd.DataFrame
    resolved: int
    timezone: str

    @classmethod
    def of(cls, rows: pd.DataFrame, open_rows: pd.DataFrame, timezone: str) -> "StudyRows":
        parts = [rows[ROW_FIELDS + OUTCOME_COLUMNS].astype({"target_direction": float}), open_rows[ROW_FIELDS]]
        return cls(pd.concat([part.astype(TIMES) for part in parts], ignore_index=True), len(rows), timezone)

    @property
    def resolved_rows(self) -> pd.DataFrame:
        return self.table.iloc[: self.resolved]

    @property
    def open_rows(self) -> pd.DataFrame:
        return self.table.iloc[self.resolved :]

    @cached_property
    def yes_no(self) -> bool:
        return bool(self.table["yes_no"].any())

    @property
    def is_market(self) -> bool:
        """Whether the rows are known to be about moves. Before the first outcome they may yet turn out to be yes/no."""
        return self.resolved > 0 and not self.yes_no

    @cached_property
    def usual_days(self) -> float:
        """The days for which a row is held, or NaN. The lower quartile leaves weekends and holidays out."""
        days = (self.resolved_rows["outcome_date"] - self.resolved_rows["date"]).dt.days
        return float(days.clip(lower=1).quantile(0.25))


def has_only_a_day(rows: pd.DataFrame) -> np.ndarray:
    """Return which rows state no time of entry."""
    return (rows["entry_time"] - rows["date"] == END_OF_DAY).to_numpy()


def restored_ids(kept: pd.DataFrame) -> pd.Series:
    """Return the ids under which kept rows rejoin the study. Their own may since have gone to other rows."""
    return kept["row_id"] + " (kept " + kept["row_key"] + ")"


def is_restored(rows: pd.DataFrame) -> pd.Series:
    return rows["row_id"].str.contains(r" \(kept [0-9a-f]+\)$")


def _entries_as_read_now(kept: pd.DataFrame, rows: pd.DataFrame, timezone: str) -> pd.Series:
    """Return the kept rows' entries. Setting `timezone` moves the times that the file writes with no offset."""
    entries = kept["entry_time"].copy()
    is_movable = (kept["timezone"] != timezone) & ~has_only_a_day(kept) & entries.notna()
    for earlier_zone, some in kept[is_movable].groupby("timezone"):
        zoned = some["entry_time"].dt.tz_localize("UTC").dt.tz_convert(earlier_zone)
        clocks = zoned.dt.tz_localize(None).to_numpy("M8[s]")
        moved = some.assign(entry_time=clocks - utc_offsets(clocks, np.nan, timezone))
        present = pd.MultiIndex.from_frame(rows[["date", "entry_time"]])
        hits = [pd.MultiIndex.from_frame(each[["date", "entry_time"]]).isin(present).sum() for each in (some, moved)]
        if hits[1] > hits[0]:
            entries[moved.index] = moved["entry_time"]
    return entries


def _comparable(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.assign(holding=rows["exit_time"] - rows["entry_time"], is_alone=~rows["entry_time"].duplicated(False))


def _pairs(kept: pd.DataFrame, rows: pd.DataFrame, key: list[str]) -> tuple[pd.Index, pd.Index]:
    """Return the labels of the rows that share this key. Where several do, they are paired in their order."""
    ours, theirs = (
        each[key].assign(number=each.groupby(key, dropna=False, sort=False).cumcount(), label=each.index)
        for each in (kept, rows)
    )
    both = ours.merge(theirs, on=[*key, "number"], suffixes=("_kept", "_now"))
    return pd.Index(both["label_kept"]), pd.Index(both["label_now"])


def _are_one_bet(kept: pd.DataFrame, now: pd.DataFrame, study: StudyRows) -> np.ndarray:
    """Return which of these pairs, which share an entry and a subject, are one row."""
    now = now.set_axis(kept.index)
    lacks_an_id = (kept["subject_id"] == "") | (now["subject_id"] == "")
    is_same_security = lacks_an_id | (kept["subject_id"] == now["subject_id"])
    has_same_prompt = kept["prompt"] == now["prompt"]
    if not study.is_market:
        return (is_same_security & has_same_prompt).to_numpy()
    was_open = kept["target_direction"].isna()
    gap = (kept["holding"] - now["holding"]).abs()
    has_same_exit = gap == pd.Timedelta(0)
    may_have_same_exit = gap.isna() | (was_open & (gap <= _EXIT_SLACK))
    if_same_prompt = has_same_exit | may_have_same_exit
    # An open row seldom states its exit, so only the other rows can show that the horizon has changed.
    longer = kept["usual_days"] / study.usual_days
    has_other_horizon = (longer > _OTHER_HORIZON) | (longer < 1 / _OTHER_HORIZON)
    is_reopened = ~was_open & now["target_direction"].isna()
    is_identified = (kept["subject"] != "") | (kept["is_alone"] & now["is_alone"])
    if_reworded = is_identified & (has_same_exit | (may_have_same_exit & ~has_other_horizon & ~is_reopened))
    return (is_same_security & if_same_prompt.where(has_same_prompt, if_reworded)).to_numpy()


def positions_in(study: StudyRows, kept: pd.DataFrame) -> pd.Series:
    """Return the position in `study.table` of each kept row, or -1. No two get the same one."""
    found = pd.Series(-1, kept.index)
    rows = study.table[study.table["date"].isin(kept["date"].unique())]
    if rows.empty:
        return found
    restored = positions_of(restored_ids(kept), rows["row_id"])
    found[restored >= 0] = rows.index[restored[restored >= 0]]
    kept = _comparable(kept).assign(entry_time=_entries_as_read_now(kept, rows, study.timezone))
    rows = _comparable(rows)
    for likeness in _LIKENESSES:
        for name in ("subject_id", "subject"):
            ours, theirs = kept[found < 0], rows.drop(found[found >= 0])
            if name == "subject_id":
                ours = ours[ours["subject_id"] != ""]
            theirs = theirs[theirs["entry_time"].isin(ours["entry_time"].unique())]
            if len(theirs):
                labels, positions = _pairs(ours, theirs, ["date", "entry_time", name, *likeness])
                are_one = _are_one_bet(ours.loc[labels], theirs.loc[positions], study)
                found[labels[are_one]] = positions[are_one]
    return found
