"""The user's own columns, stored beside the rows on their way into records.parquet.

A column of the rows goes to every model's records, and one of a file of answers to the model of its line.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from recall_pipeline.store import replacing
from recall_pipeline.tables.cells import Cells, is_numeric, is_text, texts

ALL_MODELS = ""
# Before each of the user's names in the stored file, so that none can be taken for `model` or `row`.
_PREFIX = "input."


@dataclass(frozen=True)
class CarriedLines:
    """The lines of `table` that are one model's, or ALL_MODELS', in order, with the position of each one's row."""

    model: str
    table: pa.Table
    lines: np.ndarray
    rows: np.ndarray

    @classmethod
    def of_answers(
        cls, model: str, table: pa.Table, lines: np.ndarray, rows: np.ndarray, arms: np.ndarray
    ) -> "CarriedLines":
        """Keep one line for each row: its forecast, or else its masked one, or else its recall."""
        if arms.any():
            by_arm = np.argsort(arms, kind="stable")
            kept = np.sort(by_arm[~pd.Index(rows[by_arm]).duplicated()])
            lines, rows = lines[kept], rows[kept]
        return cls(model, table, lines.astype(np.int32), rows)

    def among(self, kept: np.ndarray) -> "CarriedLines":
        """Return the lines of the rows that the mask `kept` marks, with those rows numbered afresh."""
        if kept.all():
            return self
        is_kept = kept[self.rows]
        return replace(self, lines=self.lines[is_kept], rows=(np.cumsum(kept) - 1)[self.rows[is_kept]].astype(np.int32))


def _shared_type(columns: Sequence[Cells]) -> pa.DataType:
    """Return the type that can hold these columns of one name: their own, or floats, or else text."""
    filled = [cells for cells in columns if cells.null_count < len(cells)]
    types = {cells.type.value_type if pa.types.is_dictionary(cells.type) else cells.type for cells in filled}
    if len(types) == 1 and types != {pa.string()}:
        return types.pop()
    return pa.float64() if filled and all(map(is_numeric, filled)) else pa.large_string()


def _as_type(cells: Cells, kind: pa.DataType) -> Cells:
    """Return the column in that type. Blank text becomes null."""
    if cells.null_count == len(cells):
        return pa.nulls(len(cells), kind)
    if kind != pa.large_string():
        return cells.cast(kind, safe=False)
    spelled = cells.cast(kind) if is_text(cells) else texts(cells)
    is_blank = pc.equal(spelled, "")
    return pc.if_else(is_blank, None, spelled) if pc.any(is_blank).as_py() else spelled


def write_carried(path: Path, parts: Sequence[CarriedLines]) -> Path:
    """Write the columns a model at a time. Names that differ only in case are one column."""
    spellings: dict[str, str] = {}
    columns: dict[str, list[Cells]] = {}
    for part in parts:
        for name in part.table.column_names:
            columns.setdefault(spellings.setdefault(name.casefold(), name), []).append(part.table[name])
    types = {name: _shared_type(each) for name, each in columns.items()}
    schema = pa.schema({"model": pa.string(), "row": pa.int32()} | {_PREFIX + name: types[name] for name in types})
    with replacing(path) as scratch, pq.ParquetWriter(scratch, schema) as writer:
        for part in parts:
            is_own = np.zeros(len(part.table), bool)
            is_own[part.lines] = True
            own = {spellings[name.casefold()]: part.table[name].filter(is_own) for name in part.table.column_names}
            blank = pa.nulls(len(part.lines))
            arrays = [_as_type(own.get(name, blank), kind) for name, kind in types.items()]
            writer.write_table(pa.table([pa.repeat(part.model, len(part.lines)), part.rows, *arrays], schema=schema))
    return path


def carried_fields(path: Path) -> list[pa.Field]:
    """Return the stored columns' names, as the user's files spell them, and their types."""
    stored = (field for field in pq.read_schema(path) if field.name.startswith(_PREFIX))
    return [field.with_name(field.name.removeprefix(_PREFIX)) for field in stored]


def _by_row(path: Path, model: str, row_count: int) -> list[Cells]:
    table = pq.read_table(path, filters=[("model", "=", model)])
    rows = table["row"].to_numpy()
    table = table.drop_columns(["model", "row"])
    if not np.array_equal(rows, np.arange(row_count)):
        lines = np.full(row_count, -1)
        lines[rows] = np.arange(len(rows))
        table = table.take(pa.array(lines, mask=lines < 0))
    return table.columns


def read_carried(path: Path, model: str, row_count: int) -> list[Cells]:
    """Return one model's columns beside the rows. Where both have a value, its own line's stands over the row's."""
    columns = []
    for own, shared in zip(_by_row(path, model, row_count), _by_row(path, ALL_MODELS, row_count), strict=True):
        if own.null_count == row_count:
            columns.append(shared)
        else:
            columns.append(own if shared.null_count == row_count else pc.coalesce(own, shared))
    return columns
