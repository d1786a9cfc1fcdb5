"""trials.json: every variant that was judged in an output folder. Like the ledger, it can't be made again."""

import datetime as dt
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from recall_pipeline.errors import InputError, UnreadableFile
from recall_pipeline.leaks.trials import Trial, trial_of, with_trial
from recall_pipeline.store import Store, read_json, read_json_if_any, write_json


@dataclass(frozen=True)
class _Record:
    trials: list[Trial]


def read_trials(store: Store) -> list[Trial]:
    if not store.trials.exists():
        return []
    try:
        return read_json(store.trials, _Record).trials
    except UnreadableFile:
        raise InputError(
            f"{store.trials} is damaged, and no run can make it again. Restore it. Or else delete it, and say with "
            "`trials` in the study how many variants you have tried."
        ) from None


def record_trial(store: Store, trial: Trial) -> None:
    """Add a trial. The lock and the atomic write keep the record whole through a kill, and through two runs at once."""
    with store.lock("trials"):
        write_json(store.trials, _Record(with_trial(read_trials(store), trial)))


def _held_trials(models: Path, rows: pd.DataFrame) -> Iterator[Trial]:
    """Yield a trial for each model whose records are in this folder, listed in the study or not."""
    for path in sorted(models.glob("*/records.parquet")):
        try:
            records = pd.read_parquet(path).drop_duplicates("row_id").set_index("row_id")
        except (OSError, ValueError, KeyError):
            continue  # Damaged, so it can't be counted.
        if "signal" not in records or ("planted" in records and records["planted"].any()):
            continue
        if "asked" in records:
            records = records[records["asked"]]
        clean = rows["row_id"].isin(records.index).to_numpy()
        evaluation = read_json_if_any(path.with_name("evaluation.json"), dict) or {}
        if cutoff := evaluation.get("reach", {}).get("cutoff"):
            clean = clean & ~(rows["date"].to_numpy("M8[D]") <= np.datetime64(cutoff))
        if clean.any() and not evaluation.get("barred"):
            day = dt.datetime.fromtimestamp(path.stat().st_mtime, dt.UTC).date()
            signal = records["signal"].reindex(rows["row_id"]).to_numpy(float)
            yield trial_of(path.parent.name, "", day, rows, signal, clean)


def start_record(store: Store, last_rows: Path, rows: pd.DataFrame) -> None:
    """Give a folder with no record one that holds its models. They were judged on `last_rows`, or else on `rows`."""
    with store.lock("trials"):
        if store.trials.exists():
            return
        with suppress(OSError, ValueError):  # It is a new folder, or the file is damaged.
            rows = pd.read_parquet(last_rows, columns=["row_id", "subject", "date", "target_direction"])
        write_json(store.trials, _Record(list(_held_trials(store.root / "models", rows))))
