"""The columns of a file that have no role: those to control for, and those that are only carried into the records."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recall_pipeline.errors import InputError
from recall_pipeline.rows.columns import OUTCOME_COLUMNS
from recall_pipeline.rows.labels import DECIMAL_SETTING, Roles
from recall_pipeline.tables.cells import (
    Cells,
    as_mask,
    cell_text,
    chunks_of,
    column_key,
    from_values,
    is_numeric,
    is_text,
    texts,
)
from recall_pipeline.tables.numbers import parse_numbers, read_numbers
from recall_pipeline.tables.subjects import unify_spellings
from recall_pipeline.tables.table import InputTable

# Codes such as 0700 or a number of 16 digits would not survive as numbers.
_CODE = r"^\s*(0\d|[-+]?\d{16,}\s*$)"
_WHOLE_NUMBER = r"^\s*([-+]?\d+)?\s*$"
_INFINITE = r"(?i)^[-+−]?(inf|infinity|∞)$"
_SAMPLE = 1_000
_TEXT_AND_BYTES = (pa.null(), pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


@dataclass(frozen=True)
class OtherColumns:
    """`exposures` has those of the study's `factors` and `groups` that the file has, as the study spells them.

    `carried` has every column with no role. Both have a line for each of `numbers`, the file's own numbers of its
    lines. `listed` names all its columns, for messages.
    """

    place: Path | str
    unit: str
    numbers: np.ndarray
    listed: str
    exposures: pd.DataFrame
    carried: pa.Table


def read_other_columns(roles: Roles, unused: Sequence[str]) -> OtherColumns:
    """Read the factors, the groups and the `unused` columns. Problems are noted on the table."""
    table, layout = roles.table, roles.layout
    exposures = {name: _factor(roles, name) for name in layout.factors if table.find([name])}
    if layout.groups and table.find([layout.groups]):
        _require_no_outcome(roles, layout.groups)
        exposures[layout.groups] = unify_spellings(table.column(layout.groups))
    carried: dict[str, Cells] = {}
    for name, cells in zip(table.header, table.columns, strict=True):
        # A column with no name, or pandas' name for one, numbers the lines.
        if name and name in unused and not name.startswith("__index_level_"):
            carried[free_name(name, list(carried))] = _typed(roles, cells)
    return OtherColumns(
        table.place, table.unit, table.numbers, table.listed(), pd.DataFrame(exposures, copy=False), pa.table(carried)
    )


def free_name(name: str, taken: Sequence[str]) -> str:
    """Return the name, with `input_` before it if it is taken. Case doesn't count, as it doesn't in SQL."""
    lowered = {each.casefold() for each in taken}
    while name.casefold() in lowered:
        name = f"input_{name}"
    return name


def _require_no_outcome(roles: Roles, name: str) -> None:
    outcomes = [column for role in OUTCOME_COLUMNS for column in roles.names[role]]
    if column_key(name) in map(column_key, outcomes):
        raise InputError(
            f"{roles.table.place}: {name!r} is the outcome, so a signal can't be controlled for it. "
            "Name a column that is known when the trade starts."
        )


def _factor(roles: Roles, name: str) -> np.ndarray:
    _require_no_outcome(roles, name)
    table, cells = roles.table, roles.table.column(name)
    [found] = read_numbers(table, [cells], roles.layout.decimal, DECIMAL_SETTING, {"true": 1, "false": 0})
    if found.bad.any():  # A ratio with nothing below the line, such as a P/E, has no rank.
        found.bad[as_mask(pc.match_substring_regex(texts(cells), _INFINITE))] = False
    table.note_cells(
        found.bad,
        cells,
        f"{{}} in the factor {name!r} is not a number. Write a number or leave it blank. "
        f'For a column of names, give groups = "{name}".',
    )
    found.values[found.percent] /= 100
    return found.values


def _all_match(cells: Cells, pattern: str, expected: bool) -> bool:
    """Return whether each text of a column matches the pattern, or if not `expected` whether none does."""
    for chunk in chunks_of(cells):
        values = getattr(chunk, "dictionary", chunk)
        if is_text(values) and pc.any(pc.not_equal(pc.match_substring_regex(values, pattern), expected)).as_py():
            return False
    return True


def _is_storable(kind: pa.DataType) -> bool:
    """Return whether Arrow can filter values of this type, and write them to Parquet."""
    if pa.types.is_dictionary(kind) or pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return _is_storable(kind.value_type)
    return pa.types.is_primitive(kind) or pa.types.is_decimal(kind) or kind in _TEXT_AND_BYTES


def _typed(roles: Roles, cells: Cells) -> Cells:
    """Return a column with the type that its file gives it. A CSV gives none, and an unusual one becomes text."""
    if roles.table.separator and not is_numeric(cells):
        numbers = as_numbers(roles.table, cells, roles.layout.decimal)
        return cells if numbers is None else numbers
    return cells if _is_storable(cells.type) else from_values([cell_text(value) for value in cells.to_pylist()])


def as_numbers(table: InputTable, cells: Cells, decimal: str | None) -> Cells | None:
    """Return a column of text as numbers, or None unless each cell is missing or a number beyond doubt."""
    if all(parse_numbers(cells[:_SAMPLE], mark).bad.any() for mark in ".,") or not _all_match(cells, _CODE, False):
        return None
    alone = InputTable(table.place, separator=table.separator, numbers=np.arange(len(cells)))
    try:
        [found] = read_numbers(alone, [cells], decimal, "")
    except InputError:  # Such as 1,234, which may be about one or about a thousand.
        return None
    if found.bad.any() or np.isnan(found.values).all():
        return None
    found.values[found.percent] /= 100
    numbers = pa.array(found.values, from_pandas=True)
    return numbers.cast(pa.int64()) if _all_match(cells, _WHOLE_NUMBER, True) else numbers
