"""Join imported answers to the rows that they are about.

A file of answers has a line for each model, arm and question, so several lines may be about one row. For each file:

1. Its lines are grouped into the file's own rows.
2. Each of those is matched to a row of the study: by its id, or else by its subject and dates.
3. Those that match none are added to the study's rows.
4. The file's outcomes must agree with the rows', and fill in any that the rows lack.
"""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recall_pipeline.errors import InputError
from recall_pipeline.rows.columns import RETURN_COLUMNS, ROW_COLUMNS, row_table
from recall_pipeline.tables.dates import END_OF_DAY
from recall_pipeline.tables.numbering import first_rows, group_numbers
from recall_pipeline.tables.subjects import subject_keys

_NO_MATCH = -1
# Two files may round one return differently.
_ROUNDING = 1e-3


def with_imported(
    rows: pd.DataFrame | None, files: Mapping[Path, pd.DataFrame], trusts_ids: bool = False
) -> tuple[pd.DataFrame, dict[Path, np.ndarray]]:
    """Return the rows, with any that only these files have, and for each file the position of each line's row.

    `trusts_ids` says that the user named the column of ids.
    """
    positions = {}
    for path, lines in files.items():
        file_rows, file_row_of_line = rows_of_lines(lines, trusts_ids)
        if rows is None:
            rows = _as_study_rows(file_rows, taken_ids=pd.Series([], dtype="str"))
            matches = np.arange(len(rows))
        else:
            matches = _match(path, rows, file_rows)
            is_new = matches == _NO_MATCH
            matches[is_new] = len(rows) + np.arange(is_new.sum())
            rows = pd.concat([rows, _as_study_rows(file_rows[is_new], rows["row_id"])], ignore_index=True)
        positions[path] = matches[file_row_of_line].astype(np.int32)
        _require_same_outcomes(path, lines, rows, positions[path])
        _fill_in_outcomes(rows, file_rows, matches)
    assert rows is not None
    return rows, positions


def rows_of_lines(lines: pd.DataFrame, trusts_ids: bool) -> tuple[pd.DataFrame, np.ndarray]:
    """Return a file's distinct rows, and the position of each line's row among them."""
    row_of_line = _number_rows(lines, trusts_ids)
    # A row is copied from its first line, or from its first with an outcome, which another model's line may lack.
    source_lines = first_rows(row_of_line)
    if lines["is_open"].any():
        resolved = np.flatnonzero(~lines["is_open"])[::-1]
        source_lines[row_of_line[resolved]] = resolved
    columns = [name for name in lines if name in ROW_COLUMNS or name in ("id", "line")]
    rows = lines.iloc[source_lines][columns].reset_index(drop=True)

    has_tradable = np.flatnonzero(lines["tradable_return"].notna())[::-1]
    tradable = np.full(len(rows), np.nan)
    tradable[row_of_line[has_tradable]] = lines["tradable_return"].to_numpy()[has_tradable]
    # Where lines disagree, the earliest deadline holds, so that no model gains from a later one of its own.
    deadlines = rows["deadline"].to_numpy("M8[s]", copy=True)
    np.minimum.at(deadlines.view(np.int64), row_of_line, lines["deadline"].to_numpy("M8[s]").view(np.int64))
    rows = rows.assign(tradable_return=tradable, deadline=deadlines, earliest=rows["date"])
    return rows.astype({"subject": "str", "id": "str"}), row_of_line


def _number_rows(lines: pd.DataFrame, trusts_ids: bool) -> np.ndarray:
    """Return a number for each line, which is the same for the lines that are about one row."""
    model_and_arm = group_numbers(lines["model"], lines["arm"])
    # Ids that no two models or arms share number the lines, and not the questions.
    ids_number_lines = model_and_arm.any() and lines["id"].is_unique
    if (lines["id"] != "").all() and not ids_number_lines:
        numbers = group_numbers(lines["id"])
    else:
        numbers = group_numbers(lines["entry_time"], lines["subject"], lines["exit_time"])
        if trusts_ids and ids_number_lines:
            # Lines stay one row while their outcomes agree, so that the models are still compared on the same rows.
            first = lines.iloc[first_rows(numbers)]
            differs = _outcomes_differ(lines, first, numbers)
            numbers = group_numbers(numbers, np.where(differs, group_numbers(lines["id"]), -1))
    if not pd.Index(model_and_arm * (numbers.max() + 1) + numbers).has_duplicates:
        return numbers
    # A model has several lines for one subject and entry, as in an event study. They stay apart: by their outcomes,
    # and then by their order, so that each model's second such line is about the same row.
    numbers = group_numbers(numbers, lines["return"], lines["target_direction"])
    return group_numbers(numbers, pd.Series(numbers).groupby([model_and_arm, numbers]).cumcount())


def _has_times_of_day(rows: pd.DataFrame) -> bool:
    return bool((rows["entry_time"] - rows["date"] != END_OF_DAY)[rows["date"].notna()].any())


def _match(path: Path, rows: pd.DataFrame, file_rows: pd.DataFrame) -> np.ndarray:
    """Return the position among `rows` of each of a file's rows, or _NO_MATCH."""
    entry = "entry_time" if _has_times_of_day(rows) and _has_times_of_day(file_rows) else "date"
    matches = _match_by_id(rows, file_rows, entry)
    is_unmatched = matches == _NO_MATCH
    free = np.setdiff1d(np.arange(len(rows)), matches)
    if not is_unmatched.any() or not len(free):
        return matches

    key = [entry]
    if (file_rows["subject"] != "").any() or not rows[entry].is_unique:
        key.append("subject")
    if rows["outcome_date"].notna().all() and file_rows["outcome_date"].notna().all():
        key.append("outcome_date")
    free_rows, unmatched = rows.iloc[free], file_rows[is_unmatched]
    among_free = _unique_keys(free_rows, key).get_indexer(_unique_keys(unmatched, key))
    _require_one_entry(path, free_rows, unmatched, key, among_free)
    matches[is_unmatched] = np.where(among_free == _NO_MATCH, _NO_MATCH, free[among_free])
    return matches


def _match_by_id(rows: pd.DataFrame, file_rows: pd.DataFrame, entry: str) -> np.ndarray:
    """Return the position of the row with each id, provided that its entry and subject agree. `entry` is a column."""
    if not file_rows["id"].is_unique:
        return np.full(len(file_rows), _NO_MATCH)
    matches = pd.Index(rows["row_id"]).get_indexer(file_rows["id"])
    matched = rows.iloc[matches].set_axis(file_rows.index)
    same_entry = matched[entry].isna() | (matched[entry] == file_rows[entry])
    lacks_subject = (matched["subject"] == "") | (file_rows["subject"] == "")
    same_subject = lacks_subject | (subject_keys(matched["subject"]) == subject_keys(file_rows["subject"]))
    return np.where(same_entry & same_subject, matches, _NO_MATCH)


def _unique_keys(rows: pd.DataFrame, key: list[str]) -> pd.MultiIndex:
    """Return each row's values of the `key` columns, and how many earlier rows have the same."""
    parts = [subject_keys(rows[name]) if name == "subject" else rows[name].astype("datetime64[s]") for name in key]
    return pd.MultiIndex.from_arrays([*parts, rows.groupby(parts, dropna=False).cumcount()])


def _require_one_entry(
    path: Path, rows: pd.DataFrame, file_rows: pd.DataFrame, key: list[str], matches: np.ndarray
) -> None:
    """Raise an error if a line fits rows at several times, and no return confirms the one that it took."""
    has_several = rows.groupby(key, dropna=False)["entry_time"].transform("nunique").to_numpy() > 1
    is_unconfirmed = file_rows["return"].isna().to_numpy() | rows["return"].isna().to_numpy()[matches]
    is_doubtful = (matches != _NO_MATCH) & has_several[matches] & is_unconfirmed
    if is_doubtful.any():
        line = file_rows.iloc[int(is_doubtful.argmax())]
        raise InputError(
            f"{path}: line {line['line']}: the study has rows of {line['subject']} at several times on "
            f"{line['date'].date()}. Give the line its time of day, or its row's `id`."
        )


def _as_study_rows(file_rows: pd.DataFrame, taken_ids: pd.Series) -> pd.DataFrame:
    """Return a file's rows as the study's. One with no id is named by its subject and entry, as 'ACME 2024-03-12'."""
    if _has_times_of_day(file_rows):
        entries = file_rows["entry_time"].to_numpy("M8[s]")
    else:
        entries = file_rows["date"].to_numpy("M8[D]")
    spelled_entries = pd.Series(pc.cast(pa.array(entries), pa.string()), file_rows.index, "str")
    names = (file_rows["subject"] + " " + spelled_entries).str.strip()
    ids = file_rows["id"].where(file_rows["id"] != "", names)
    all_ids = pd.concat([taken_ids, ids], ignore_index=True)
    if not all_ids.is_unique:
        earlier_uses = all_ids.groupby(all_ids).cumcount().to_numpy()[len(taken_ids) :]
        ids = ids.where(earlier_uses == 0, ids + " #" + (earlier_uses + 1).astype(str))
    return row_table(dict(file_rows.items()) | {"row_id": ids})


def _outcomes_differ(lines: pd.DataFrame, rows: pd.DataFrame, positions: np.ndarray) -> np.ndarray:
    """Return whether each line's outcome contradicts that of its row. `positions` has each line's row."""
    differs = lines["target_direction"].to_numpy() * rows["target_direction"].to_numpy()[positions] < 0
    for name in RETURN_COLUMNS:
        differs |= np.abs(lines[name].to_numpy() - rows[name].to_numpy()[positions]) > _ROUNDING
    return differs


def _require_same_outcomes(path: Path, lines: pd.DataFrame, rows: pd.DataFrame, positions: np.ndarray) -> None:
    differs = _outcomes_differ(lines, rows, positions)
    if differs.any():
        line = lines.iloc[int(differs.argmax())]
        raise InputError(
            f"{path}: line {line['line']}: the outcome of {line['subject']} on {line['date'].date()} differs from "
            "another line's or file's. Correct it. If they are two questions, tell them apart with an outcome_date, "
            'a time of day, or a column of ids that you name with columns.id = "NAME".'
        )


def _fill_in_outcomes(rows: pd.DataFrame, file_rows: pd.DataFrame, matches: np.ndarray) -> None:
    """Give the rows, in place, what only this file knows of their outcomes."""
    was_open = rows["is_open"].to_numpy(copy=True)
    lacking = {name: rows[name].isna().to_numpy() for name in RETURN_COLUMNS}
    lacking |= {"target_direction": was_open, "is_open": was_open}
    for name, is_lacking in lacking.items():
        is_filled = is_lacking[matches]
        if is_filled.any():
            rows.loc[matches[is_filled], name] = file_rows[name].to_numpy()[is_filled]
