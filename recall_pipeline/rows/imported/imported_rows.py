"""Join imported answers to the rows that they are about, and make rows for the rest."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recall_pipeline.errors import InputError
from recall_pipeline.rows.times import Times
from recall_pipeline.tables.dates import END_OF_DAY
from recall_pipeline.tables.numbering import first_rows, group_numbers

_OUTCOME = ["target_direction", "return", "tradable_return", "is_open"]
_ROW_COLUMNS = [*Times._fields, "horizon", "subject", *_OUTCOME, "yes_no"]
# Two files may round one return differently.
_ROUNDING = 1e-3


def _own_rows(lines: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray]:
    """Return a file's distinct rows, and each line's place among them.

    Several rows of one subject and entry, as in an event study, stay apart.
    """
    series = lines["model"].cat.codes.to_numpy(np.int64) * 3 + lines["arm"].cat.codes.to_numpy()
    # Ids that no two models or arms share number the lines, and not the questions.
    numbers_the_lines = np.ptp(series) > 0 and lines["id"].is_unique
    has_ids = bool((lines["id"] != "").all()) and not numbers_the_lines
    row = group_numbers(*(lines[name] for name in (["id"] if has_ids else ["entry_time", "subject", "exit_time"])))
    if pd.Index(series * (row.max() + 1) + row).has_duplicates:
        row = group_numbers(row, lines["return"], lines["target_direction"])
        row = group_numbers(row, pd.Series(row).groupby([series, row]).cumcount())
    example = first_rows(row)
    if lines["is_open"].any():  # One model's line may have the outcome that another's lacks.
        resolved = np.flatnonzero(~lines["is_open"])[::-1]
        example[row[resolved]] = resolved
    rows = lines.iloc[example][[*_ROW_COLUMNS, "id", "line"]].reset_index(drop=True)
    has_tradable = np.flatnonzero(lines["tradable_return"].notna())[::-1]
    rows.loc[row[has_tradable], "tradable_return"] = lines["tradable_return"].to_numpy()[has_tradable]
    deadlines = rows["deadline"].to_numpy("M8[s]", copy=True)
    # Where lines disagree, the earliest holds, so that no model gains from a later one of its own.
    np.minimum.at(deadlines.view(np.int64), row, lines["deadline"].to_numpy("M8[s]").view(np.int64))
    rows["deadline"] = deadlines
    return rows.astype({"subject": "str", "id": "str"}), row


def _require_same_outcomes(path: Path, lines: pd.DataFrame, rows: pd.DataFrame, row: np.ndarray) -> None:
    gaps = np.abs(lines["return"].to_numpy() - rows["return"].to_numpy()[row])
    opposed = lines["target_direction"].to_numpy() * rows["target_direction"].to_numpy()[row] < 0
    tradable_gaps = np.abs(lines["tradable_return"].to_numpy() - rows["tradable_return"].to_numpy()[row])
    differs = (gaps > _ROUNDING) | (tradable_gaps > _ROUNDING) | opposed
    if differs.any():
        line = lines.iloc[int(differs.argmax())]
        raise InputError(
            f"{path}: line {line['line']}: the outcome of {line['subject']} on {line['date'].date()} differs from "
            "another line's or file's. Correct it, or tell the two apart with `id` or `outcome_date`."
        )


def _keys(rows: pd.DataFrame, columns: list[str]) -> pd.MultiIndex:
    parts = [rows[name].str.casefold() if name == "subject" else rows[name].astype("datetime64[s]") for name in columns]
    return pd.MultiIndex.from_arrays([*parts, rows.groupby(parts, dropna=False).cumcount()])


def _has_times(rows: pd.DataFrame) -> bool:
    return bool((rows["entry_time"] - rows["date"] != END_OF_DAY)[rows["date"].notna()].any())


def _places_by_id(rows: pd.DataFrame, own: pd.DataFrame, entry: str) -> np.ndarray:
    """Return the place of each of a file's rows by its id, or -1 unless the entry and subject match too."""
    if not own["id"].is_unique:
        return np.full(len(own), -1)
    places = pd.Index(rows["row_id"]).get_indexer(own["id"])
    theirs = rows.iloc[places].set_axis(own.index)
    same_entry = theirs[entry].isna() | (theirs[entry] == own[entry])
    unnamed = (theirs["subject"] == "") | (own["subject"] == "")
    same_subject = unnamed | (theirs["subject"].str.casefold() == own["subject"].str.casefold())
    return np.where(same_entry & same_subject, places, -1)


def _require_one_entry(
    path: Path, rows: pd.DataFrame, own: pd.DataFrame, shared: list[str], places: np.ndarray
) -> None:
    """Raise an error if a line fits rows at several times, and no return confirms the one that it took."""
    has_several = rows.groupby(shared, dropna=False)["entry_time"].transform("nunique").to_numpy() > 1
    is_unconfirmed = own["return"].isna().to_numpy() | rows["return"].isna().to_numpy()[places]
    doubtful = (places >= 0) & has_several[places] & is_unconfirmed
    if doubtful.any():
        line = own.iloc[int(doubtful.argmax())]
        raise InputError(
            f"{path}: line {line['line']}: the study has rows of {line['subject']} at several times on "
            f"{line['date'].date()}. Give the line its time of day, or its row's `id`."
        )


def _places(path: Path, rows: pd.DataFrame, own: pd.DataFrame) -> np.ndarray:
    """Return the place of each of a file's rows among `rows`, or -1: by its id, else by its subject and dates."""
    entry = "entry_time" if _has_times(rows) and _has_times(own) else "date"
    places = _places_by_id(rows, own, entry)
    free = np.setdiff1d(np.arange(len(rows)), places)
    if places.min() >= 0 or not len(free):
        return places
    shared = [entry]
    if (own["subject"] != "").any() or not rows[entry].is_unique:
        shared.append("subject")
    if rows["outcome_date"].notna().all() and own["outcome_date"].notna().all():
        shared.append("outcome_date")
    rows, own = rows.iloc[free], own[places < 0]
    by_key = _keys(rows, shared).get_indexer(_keys(own, shared))
    _require_one_entry(path, rows, own, shared, by_key)
    places[places < 0] = np.where(by_key >= 0, free[by_key], -1)
    return places


def _as_rows(own: pd.DataFrame, taken: pd.Series) -> pd.DataFrame:
    entries = own["entry_time"].to_numpy("M8[s]") if _has_times(own) else own["date"].to_numpy("M8[D]")
    spelled = pa.array(entries).cast(pa.string()).dictionary_encode()
    named = (own["subject"] + " " + pd.Series(pc.cast(spelled, pa.string()), own.index, "str")).str.strip()
    ids = own["id"].where(own["id"] != "", named)
    every = pd.concat([taken, ids], ignore_index=True)
    if not every.is_unique:
        repeat = every.groupby(every).cumcount().to_numpy()[len(taken) :]
        ids = ids.where(repeat == 0, ids + " #" + (repeat + 1).astype(str))
    return own[_ROW_COLUMNS].assign(
        row_id=ids, prompt="", text="", masked_prompt="", subject_id="", earliest=own["date"]
    )


def _fill_in_outcomes(rows: pd.DataFrame, own: pd.DataFrame, places: np.ndarray) -> None:
    """Give the rows what only this file knows of their outcomes."""
    lacking = {"return": rows["return"].isna(), "target_direction": rows["is_open"], "is_open": rows["is_open"].copy()}
    lacking["tradable_return"] = rows["tradable_return"].isna()
    for name, is_lacking in lacking.items():
        filled = is_lacking.to_numpy()[places]
        if filled.any():
            rows.loc[places[filled], name] = own[name].to_numpy()[filled]


def with_imported(
    rows: pd.DataFrame | None, files: Mapping[Path, pd.DataFrame]
) -> tuple[pd.DataFrame, dict[Path, np.ndarray]]:
    """Return the rows, with any that only these files have, and for each file the place of each line's row."""
    places = {}
    for path, lines in files.items():
        own, row = _own_rows(lines)
        found = np.full(len(own), -1) if rows is None else _places(path, rows, own)
        added = _as_rows(own[found < 0], pd.Series([], dtype="str") if rows is None else rows["row_id"])
        found[found < 0] = np.arange(len(added)) + (0 if rows is None else len(rows))
        rows = pd.concat([rows, added], ignore_index=True)
        places[path] = found[row].astype(np.int32)
        _require_same_outcomes(path, lines, rows, places[path])
        _fill_in_outcomes(rows, own, found)
    assert rows is not None
    return rows, places
