"""What tells a file's lines apart, where its columns' names don't say: ids, and columns of unknown meaning."""

import numpy as np
import pandas as pd

from recall_pipeline.errors import InputError
from recall_pipeline.tables.cells import distinct
from recall_pipeline.tables.numbering import first_rows, group_numbers
from recall_pipeline.tables.numbers import parse_numbers
from recall_pipeline.tables.table import InputTable

# Lines are alike if a quarter of them repeat another's key. A column tells them apart if a twentieth still do.
_ALIKE, _TOLD_APART = 0.75, 0.95
# A column with so few values may hold names such as 4.1.
_FEW_VALUES = 30
# For each role, what lines have in common when they differ only in that role.
_KEYS = {
    "model": ["arm", "entry_time", "exit_time", "subject", "return", "target_direction"],
    "subject": ["id", "model", "arm", "entry_time", "exit_time"],
}


def _share_distinct(*columns: pd.Series | np.ndarray) -> float:
    return float(group_numbers(*columns).max() + 1) / len(columns[0])


def ids_name_questions(lines: pd.DataFrame) -> bool:
    """Return whether each id stands for one subject, entry and exit. A security's number doesn't."""
    named = lines.loc[lines["id"] != "", ["id", "entry_time", "exit_time", "subject"]]
    if named.empty:
        return True
    ids = group_numbers(named.pop("id"))
    first_of_its_id = first_rows(ids)[ids]
    codes = (group_numbers(column) for _, column in named.items())
    return all((each == each[first_of_its_id]).all() for each in codes)


def ids_name_subjects(lines: pd.DataFrame) -> bool:
    """Return whether ids recur within one model's answers, which the number of a line never does."""
    return _share_distinct(lines["model"], lines["arm"], lines["id"]) <= _ALIKE


def repeating_keys(lines: pd.DataFrame, lacking: list[str]) -> dict[str, np.ndarray]:
    """Return the lines' keys for each role in `lacking` without which many lines are duplicates."""
    keys = {role: group_numbers(*(lines[name] for name in _KEYS[role])) for role in lacking}
    return {role: key for role, key in keys.items() if _share_distinct(key) <= _ALIKE}


def require_no_unnamed_key(table: InputTable, unused: list[str], keys: dict[str, np.ndarray]) -> None:
    """Raise an error if an unused column tells the duplicate lines apart.

    It may name their model or subject, and ignoring it would pool two models or lose the subjects.
    """
    for name in unused:
        values, places = distinct(table.column(name))
        has_fractions = len(values) > _FEW_VALUES and (parse_numbers(values).values % 1 > 0).mean() > 0.5
        is_a_measure = has_fractions or len(values) > len(table) / 2 + 1
        if not is_a_measure and any(_share_distinct(key, places) >= _TOLD_APART for key in keys.values()):
            choices = " or ".join(f'columns.{role} = "{name}"' for role in keys)
            neither = " and ".join(f'columns.{role} = ""' for role in keys)
            raise InputError(
                f"{table.place}: many lines are told apart only by {name!r}, which may name their "
                f"{' or '.join(keys)}. If it does, give {choices}. If not, give {neither}."
            )
