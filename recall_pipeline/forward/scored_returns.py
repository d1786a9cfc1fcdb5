"""Which return an answer is scored on, if its model may see the present. It must be one that starts after the answer.

A daily row's `return` starts at the close in its prompt, and an agent can read the move since. So such a model is
scored on its row's `tradable_return`, or on its `return` if it answered before the entry, or else on the subject's
next row.
"""

import numpy as np
import pandas as pd

from recall_pipeline.forward.matching import StudyRows, has_only_a_day
from recall_pipeline.tables.dates import END_OF_DAY
from recall_pipeline.tables.zones import ends_of_days_before

# In summer, Sydney opens this long before a day ends in UTC.
_EARLY_OPENING = np.timedelta64(1, "h")


def _earliest_starts(rows: pd.DataFrame, timezone: str) -> np.ndarray:
    """Return the first moment at which each row's `return` may start, in UTC.

    With no time of entry, that is when its day begins. A move on the row's own date may start at the close before.
    """
    days = rows["date"].where(rows["outcome_date"] != rows["date"], rows["date"] - pd.Timedelta(days=1))
    mornings = ends_of_days_before(days.to_numpy("M8[s]"), timezone)
    return np.where(has_only_a_day(rows), mornings, rows["entry_time"].to_numpy("M8[s]"))


def precedes_own_return(rows: pd.DataFrame, times: np.ndarray, timezone: str) -> np.ndarray:
    """Return which answers, given at these times, came before the return that their own row is scored on."""
    deadlines = rows["deadline"].to_numpy("M8[s]")
    if timezone == "UTC":
        # With neither a calendar nor a zone, the deadline is the end of the day in UTC, and may follow the next open.
        is_a_guess = deadlines == rows["date"].to_numpy("M8[s]") + END_OF_DAY
        deadlines = np.where(is_a_guess, deadlines - _EARLY_OPENING, deadlines)
    is_tradable = rows["tradable_return"].notna().to_numpy() & (times <= deadlines)
    return rows["yes_no"].to_numpy(bool) | is_tradable | (times <= _earliest_starts(rows, timezone))


def will_move_to_next_return(study: StudyRows, answers: pd.DataFrame) -> bool:
    """Return whether any of these answers to open rows will be scored on a later row, judging by the last outcomes."""
    if answers.empty or study.yes_no:
        return False
    resolved = study.resolved_rows
    latest = resolved.loc[resolved["entry_time"] == resolved["entry_time"].max(), "tradable_return"]
    expected = answers.assign(tradable_return=latest.mean())
    return not precedes_own_return(expected, answers["answered_at"].to_numpy("M8[s]"), study.timezone).all()


def _subject_numbers(rows: pd.DataFrame) -> np.ndarray:
    """Return a number for each row's subject. Rows that name none are one series, unless several share an entry."""
    numbers = pd.factorize(rows["subject_id"].where(rows["subject_id"] != "", rows["subject"]))[0]
    is_unnamed = (rows["subject"] == "").to_numpy()
    if rows.loc[is_unnamed, "entry_time"].duplicated().any():
        numbers[is_unnamed] = len(rows) + np.arange(is_unnamed.sum())
    return numbers


def next_rows(rows: pd.DataFrame, own: np.ndarray, times: np.ndarray, timezone: str) -> np.ndarray:
    """Return for each answer the first later row of its subject whose return starts after it, or -1.

    `own` has the position of each answer's row among `rows`, and `times` when it was given.
    """
    starts, subjects, answered = _earliest_starts(rows, timezone), _subject_numbers(rows), rows.iloc[own]
    # A deadline with a time of day is an opening bell, and that day's own row starts later, at its close.
    deadlines = answered["deadline"].dt.tz_localize("UTC").dt.tz_convert(timezone).dt.tz_localize(None)
    bell_days = deadlines.dt.normalize()
    is_by_a_bell = (deadlines - bell_days != END_OF_DAY) & (times <= answered["deadline"]) & has_only_a_day(answered)
    bell_mornings = ends_of_days_before(bell_days.to_numpy("M8[s]"), timezone)
    times = np.where(is_by_a_bell, np.minimum(times, bell_mornings), times)
    wanted = pd.DataFrame({"start": np.maximum(times, starts[own] + np.timedelta64(1, "s")), "subject": subjects[own]})
    later = pd.DataFrame({"start": starts, "subject": subjects, "position": np.arange(len(rows))}).dropna()
    found = pd.merge_asof(
        wanted.astype({"start": "M8[s]"}).reset_index().sort_values("start"),
        later.sort_values("start", kind="stable"),
        on="start",
        by="subject",
        direction="forward",
    )
    return found.sort_values("index")["position"].fillna(-1).to_numpy(int)
