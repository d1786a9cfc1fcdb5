"""Each imported model's own lines of its file: its cutoff, and its answers to the study's rows."""

import datetime as dt
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from recall_pipeline.errors import InputError
from recall_pipeline.rows.imported.predictions import LIVE_CUTOFF, AnswerFile
from recall_pipeline.store import replacing
from recall_pipeline.study.models import UNSETTLED, Model, answer_files
from recall_pipeline.study.study import Study

_IMPORTED = {"model": "category", "row_id": "str", "arm": "category", "signal": float, "probability": float}
_IMPORTED_SCHEMA = pa.schema(
    {
        **dict.fromkeys(("model", "row_id", "arm"), pa.string()),
        **dict.fromkeys(("signal", "probability"), pa.float64()),
        "answered_at": pa.timestamp("s"),
    }
)


def is_line_of(model: Model, path: Path, lines: pd.DataFrame) -> np.ndarray:
    """Return which lines of a file of answers are this model's."""
    names = lines["model"].cat.categories
    if list(names) == [""]:  # The file has no column of models.
        return np.ones(len(lines), bool)
    if model.source.name not in names:
        listed = ", ".join(map(repr, names[:20]))
        raise InputError(f"{path} has no model {model.source.name!r}. Set `name` to one of {listed}.")
    return (lines["model"] == model.source.name).to_numpy()


def imported_cutoffs(study: Study, files: dict[Path, AnswerFile]) -> tuple[dict[str, dt.date], list[str]]:
    """Return the cutoffs that the files of answers give, and the models that are judged on live answers alone."""
    cutoffs = {}
    live_only = []
    for model_id, path in answer_files(study.models).items():
        model = study.models[model_id]
        lines = files[path].lines
        is_own = is_line_of(model, path, lines)
        stated = lines["cutoff"][is_own].max()
        if model.live_only:
            live_only.append(model_id)
        elif not pd.isna(stated) and stated.date() != LIVE_CUTOFF:
            cutoffs[model_id] = stated.date()
        elif not pd.isna(stated) and not model.stated:
            live_only.append(model_id)
        elif model.cutoff == UNSETTLED:
            if not _has_answer_times(lines, is_own):
                raise InputError(
                    f"{path}: {model_id!r} has no known cutoff. Give the last day of its training "
                    "data, or its release, in a `cutoff` column, with --cutoff, or as `cutoff` in the study."
                )
            live_only.append(model_id)
        elif not model.stated and (answered := _last_answered(lines, is_own)) < model.cutoff:
            # The registry's date is that of a later model of the same name.
            cutoffs[model_id] = answered
    return cutoffs, live_only


def _last_answered(lines: pd.DataFrame, is_own: np.ndarray) -> dt.date:
    """Return the day of a model's last answer, after which it can have learned nothing, or else the last day of all."""
    if "answered_at" not in lines or lines["answered_at"][is_own].isna().any():
        return dt.date.max
    return lines["answered_at"][is_own].max().date()


def _has_answer_times(lines: pd.DataFrame, is_own: np.ndarray) -> bool:
    return "answered_at" in lines and bool(lines["answered_at"][is_own].notna().any())


def imported_answers(
    study: Study, rows: pd.DataFrame, files: dict[Path, AnswerFile], positions: dict[Path, np.ndarray], kept: np.ndarray
) -> pd.DataFrame:
    """Return the imported answers to the rows that `kept` marks. They have `answered_at` only if some file has."""
    paths = answer_files(study.models)
    if not paths or not kept.any():
        return pd.DataFrame(columns=list(_IMPORTED)).astype(_IMPORTED)
    model_ids = pd.CategoricalDtype(list(paths))
    parts = []
    for number, (model_id, path) in enumerate(paths.items()):
        lines = files[path].lines
        is_kept = is_line_of(study.models[model_id], path, lines) & kept[positions[path]]
        columns = [name for name in ("arm", "signal", "probability", "answered_at") if name in lines]
        parts.append(
            lines.loc[is_kept, columns].assign(
                model=pd.Categorical.from_codes(np.full(is_kept.sum(), number), dtype=model_ids),
                row=positions[path][is_kept],
            )
        )
    imported = pd.concat(parts, ignore_index=True)
    imported["row_id"] = pd.Categorical.from_codes(imported.pop("row"), dtype=pd.CategoricalDtype(rows["row_id"]))
    return imported[[name for name in _IMPORTED_SCHEMA.names if name in imported]]


def write_imported(path: Path, imported: pd.DataFrame) -> Path:
    """Write the imported answers a model at a time, so that each model's can be read alone."""
    repeating = ["model", "arm"]
    with replacing(path) as scratch, pq.ParquetWriter(scratch, _IMPORTED_SCHEMA, use_dictionary=repeating) as writer:
        for _, lines in imported.groupby("model"):
            table = pa.Table.from_pandas(lines, preserve_index=False)
            if "answered_at" not in lines:
                table = table.append_column("answered_at", pa.nulls(len(table)))
            writer.write_table(table.cast(_IMPORTED_SCHEMA))
    return path
