"""Bring what an earlier format stored in the output folder into today's form.

The replies in the cache are converted as they are read, by the backend that stored them.
"""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from recall_pipeline.asking.metadata import Reference
from recall_pipeline.backends.local import weights
from recall_pipeline.backends.protocol import Abilities
from recall_pipeline.mia.calibrator import Coefficients
from recall_pipeline.mia.control import ControlBaseline
from recall_pipeline.mia.trust_result import Trust
from recall_pipeline.results import calibrated
from recall_pipeline.results.calibrated import Calibrated
from recall_pipeline.store import Store, digest, read_json, read_json_if_any, write_json
from recall_pipeline.study.models import Model
from recall_pipeline.study.sources import Source


@dataclass(frozen=True)
class _Format1File:
    """The fields of format 1's model.json, evaluation.json and calibrator.json that are still needed."""

    inputs: str
    source: Source | None = None
    abilities: Abilities | None = None
    reference: Reference | str | None = None
    no_calibrator: str | None = None
    audit: Trust | None = None


@dataclass(frozen=True)
class _Format1Model:
    assessment: _Format1File | None = None


@dataclass(frozen=True)
class _Format1Result:
    models: list[_Format1Model]


def _format_1_audit(store: Store, evaluation: _Format1File) -> Trust | None:
    """Return the ranking's audit if it has one, since it withdrew its trust on finding a cutoff too early."""
    audit = evaluation.audit
    result = read_json_if_any(store.root / "result.json", _Format1Result)
    for model in result.models if result else ():
        if model.assessment and model.assessment.inputs == evaluation.inputs:
            audit = model.assessment.audit
    return audit


def calibrated_from_format_1(store: Store, folder: Path) -> Calibrated | None:
    """Gather what Guard needs from a model's four files of format 1. Return None unless one run wrote them all."""
    model, baseline, calibrator, evaluation = (
        read_json_if_any(folder / f"{name}.json", _Format1File)
        for name in ("model", "baseline", "calibrator", "evaluation")
    )
    if not (model and model.source and model.abilities and baseline and calibrator and evaluation):
        return None
    if any(part.inputs != model.inputs for part in (baseline, calibrator, evaluation)):
        return None
    return Calibrated(
        source=model.source,
        abilities=model.abilities,
        reference=model.reference if isinstance(model.reference, Reference) else None,
        baseline=read_json(folder / "baseline.json", ControlBaseline),
        calibrator=None if calibrator.no_calibrator else read_json(folder / "calibrator.json", Coefficients),
        no_calibrator=calibrator.no_calibrator,
        audit=_format_1_audit(store, evaluation),
    )


def write_guard_files(store: Store) -> None:
    """Give each model of format 1 its guard.json. Call this before a run replaces the files that it is made from."""
    for model_file in store.root.glob("models/*/model.json"):
        path = model_file.with_name(calibrated.FILE)
        if path.exists():
            continue
        if found := calibrated_from_format_1(store, model_file.parent):
            write_json(path, found)


def rename_planted_folder(store: Store, taught: pd.DataFrame, model: Model, folder: Path) -> None:
    """Move a model that format 1 planted to `folder`. Its old name was a hash of the rows' ids too."""
    lines = taught[["row_id", "prompt", "word"]].to_numpy().tolist()
    old_name = digest(lines, model.recipe, model.cutoff, weights.revision(model.source))
    old_folder = store.planted(old_name)
    with store.lock(old_folder.name):
        if old_folder.exists() and not folder.exists():
            old_folder.rename(folder)
