"""records.parquet."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from recall_pipeline.mia.calibrator import discounted
from recall_pipeline.mia.features import FEATURES
from recall_pipeline.results.types import ModelResult
from recall_pipeline.rows.carried import carried_fields, read_carried
from recall_pipeline.rows.other_columns import free_name
from recall_pipeline.stamps import Stored
from recall_pipeline.store import replacing

RECORDS = pa.schema(
    {
        "model": pa.string(),
        "row_id": pa.string(),
        "date": pa.date32(),
        "target_direction": pa.int8(),
        "direction": pa.int8(),
        "raw_confidence": pa.float64(),
        "evidence": pa.string(),
        **{prefix + name: pa.float64() for prefix in ("", "z_") for name in FEATURES},
        "p_memorized": pa.float64(),
        "penalized_confidence": pa.float64(),
        "exposed": pa.bool_(),
        "planted": pa.bool_(),
        "recalled": pa.int8(),
        "reply": pa.string(),
        "problem": pa.string(),
        "subject": pa.string(),
        **dict.fromkeys(("return", "signal", "masked_signal"), pa.float64()),
        **dict.fromkeys(("entry_time", "exit_time"), pa.timestamp("s")),
        "live": pa.bool_(),
        "answered_at": pa.timestamp("s"),
        "tradable_return": pa.float64(),
    }
)
_RECORDS_AT_ONCE = 250_000


def _published(model: ModelResult, own: pd.DataFrame, rows: pd.DataFrame) -> pa.Table:
    assert model.assessment and model.memory
    is_live = own["live"] if "live" in own else np.zeros(len(own), bool)
    columns = {name: own[name] for name in own} | {
        **{name: rows[name] for name in ("target_direction", "subject", "return", "entry_time", "exit_time")},
        "tradable_return": rows["tradable_return"],
        "date": rows["date"].to_numpy("datetime64[D]"),
        "model": pa.repeat(model.model, len(own)),
        "evidence": pa.repeat(model.assessment.abilities.evidence, len(own)),
        "exposed": (rows["date"] <= np.datetime64(model.memory.cutoff)) & ~is_live,
        "live": is_live,
        "problem": own["problem"].where(own["asked"], "no forecast was asked for"),
    }
    if model.assessment.trusted:
        columns["penalized_confidence"] = discounted(own["raw_confidence"], own["p_memorized"])
    arrays = [
        pa.array(columns[name], from_pandas=True) if name in columns else pa.nulls(len(own)) for name in RECORDS.names
    ]
    return pa.table(arrays, RECORDS.names).cast(RECORDS)


def _with_carried(carried: Path | None) -> pa.Schema:
    """Return the schema with the user's own columns after ours, each renamed if its name is taken."""
    schema = RECORDS
    for field in carried_fields(carried) if carried else []:
        schema = schema.append(field.with_name(free_name(field.name, schema.names)))
    return schema


def write_records(
    path: Path, rows: pd.DataFrame, records: Iterable[tuple[ModelResult, pd.DataFrame]], carried: Path | None = None
) -> Path:
    """Write the records a model at a time, so that memory doesn't grow with their number.

    `carried` is the stored file of the user's own columns.
    """
    schema = _with_carried(carried)
    carried_names = schema.names[len(RECORDS) :]
    repeating = ["model", "date", "evidence", "reply", "problem", "subject", "target_direction", "direction"]
    repeating += ["entry_time", "exit_time", *carried_names]
    with replacing(path) as scratch, pq.ParquetWriter(scratch, schema, use_dictionary=repeating) as writer:
        for model, own in records:
            users_columns = read_carried(carried, model.model, len(rows)) if carried and carried_names else []
            for first in range(0, len(rows), _RECORDS_AT_ONCE):
                some = slice(first, first + _RECORDS_AT_ONCE)
                part = own.iloc[some]
                ours = _published(model, part, rows.iloc[some])
                table = pa.table([*ours.columns, *(cells[some] for cells in users_columns)], schema=schema)
                was_asked = part["asked"] | part["masked_asked"] | part["recalled"].notna()
                writer.write_table(table.filter(pa.array(was_asked)))
    return path


def quotable(records: Stored, carried: Path, model_id: str, rows: pd.DataFrame, numbers: list[int]) -> pd.DataFrame:
    """Return the `prompt`, `reply` and `signal` of the rows at these positions, from a model's stored records.

    Imported answers have no texts but the user's own columns of those names.
    """
    row_ids = rows["row_id"].iloc[numbers].tolist()
    own = records.table(columns=["row_id", "signal", "reply"], filters=[("row_id", "in", row_ids)])
    found = own.set_index("row_id").reindex(row_ids).set_axis(numbers)
    found = found.assign(prompt=rows["prompt"].iloc[numbers].tolist(), reply=found["reply"].astype("string").fillna(""))
    names = [field.name.casefold() for field in carried_fields(carried)]
    if "prompt" in names or "reply" in names:
        for name, cells in zip(names, read_carried(carried, model_id, len(rows)), strict=True):
            if name in ("prompt", "reply"):
                given = ["" if cell is None else str(cell) for cell in cells.take(numbers).to_pylist()]
                found[name] = [ours or theirs for ours, theirs in zip(found[name], given, strict=True)]
    return found
