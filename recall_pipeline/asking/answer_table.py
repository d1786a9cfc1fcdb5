"""The table of answers: a line for each question, with what the model said and how likely it found the prompt."""

from collections.abc import Iterable
from itertools import islice
from operator import attrgetter
from typing import Any, get_args

import numpy as np
import pandas as pd

from recall_pipeline.backends.protocol import LogprobKind, Prediction, Status
from recall_pipeline.mia.features import CORE_FEATURES, MIN_K_PP_FLOOR
from recall_pipeline.mia.tokens import feature_matrix

KEY = ["arm", "row_id"]
STATUS = pd.CategoricalDtype(get_args(Status))
# Each column's type, and the attribute of a Prediction that it holds.
_COLUMNS: dict[str, tuple[Any, str]] = {
    "signal": (float, "signal"),
    "direction": (float, "direction"),
    "confidence": (float, "confidence"),
    "probability": (float, "probability"),
    "problem": ("str", "problem"),
    "reply": ("str", "content"),
    "status": (STATUS, "status"),
    "cites_web": (bool, "cites_web"),
    "cost_usd": (float, "cost_usd"),
}
ANSWER_COLUMNS = [*_COLUMNS, *CORE_FEATURES]
# Predictions hold their tokens, so only a few are kept in memory.
_PREDICTIONS_AT_ONCE = 256


def tabulate(
    predictions: Iterable[Prediction], texts: list[str], evidence: LogprobKind, min_k_pp_floor: float = MIN_K_PP_FLOOR
) -> pd.DataFrame:
    """Return a line for each prediction, with its core features unless `evidence` is "none".

    `texts` holds the part of each prompt that is scored, or "" for all of it.
    """
    stream = iter(predictions)
    fields_of = attrgetter(*(attribute for _, attribute in _COLUMNS.values()))
    lines: list[tuple[object, ...]] = []
    features = np.full((len(texts), len(CORE_FEATURES)), np.nan)
    while chunk := list(islice(stream, _PREDICTIONS_AT_ONCE)):
        if evidence != "none":
            span = slice(len(lines), len(lines) + len(chunk))
            features[span] = feature_matrix(chunk, texts[span], evidence, min_k_pp_floor)
        lines.extend(map(fields_of, chunk))
    columns: dict[str, Any] = {}
    for position, (name, (dtype, _)) in enumerate(_COLUMNS.items()):
        values = [line[position] for line in lines]
        columns[name] = np.array(values, dtype) if dtype in (float, bool) else pd.array(values, dtype)
    return pd.DataFrame(columns | dict(zip(CORE_FEATURES, features.T, strict=True)))


def to_ask_again(table: pd.DataFrame) -> int:
    """Return the number of lines that lack a reply, though the model was not stopped."""
    return int(table["status"].isin(["missing", "failed"]).sum())


def reference_losses(table: pd.DataFrame, reference: pd.DataFrame) -> np.ndarray | None:
    """Return the reference's loss for each line of a study's table, or None if it scored nothing."""
    if reference.empty:
        return None
    return table[KEY].merge(reference[[*KEY, "loss"]], how="left")["loss"].to_numpy()


def with_reference(table: pd.DataFrame, losses: np.ndarray | None) -> pd.DataFrame:
    """Return the table with `ref_delta`: each line's loss less the reference's, or NaN without `losses`."""
    return table.assign(ref_delta=np.nan if losses is None else table["loss"].to_numpy() - losses)
