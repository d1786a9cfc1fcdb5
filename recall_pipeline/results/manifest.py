"""manifest.json: what a result was made from, and how to make it again."""

import datetime as dt
import os
import platform
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib import metadata
from pathlib import Path
from typing import Any

from recall_pipeline.asking.metadata import Reference
from recall_pipeline.backends.local import weights
from recall_pipeline.backends.registry import kind_of
from recall_pipeline.errors import InputError, ModelError
from recall_pipeline.results.types import Result
from recall_pipeline.store import Store, file_digest, read_json
from recall_pipeline.study.discovered import Discovery
from recall_pipeline.study.load import Overrides, load_study
from recall_pipeline.study.sources import Source
from recall_pipeline.study.study import Study
from recall_pipeline.version import VERSION

_PACKAGES = (
    "dagster",
    "numpy",
    "pandas",
    "scikit-learn",
    "scipy",
    "torch",
    "transformers",
)


@dataclass(frozen=True)
class ModelLine:
    provider: str
    status: str
    revision: str | None
    evidence: str | None
    exact_min_k_pp: bool | None = None
    cutoff: dt.date | None = None
    holdout_auc: float | None = None


@dataclass(frozen=True)
class Manifest:
    """`study` is relative to the manifest."""

    study: str
    input_hashes: dict[str, str]
    seed: int
    limit: int | None
    models: dict[str, ModelLine]
    reference: ModelLine | None
    discoveries: list[Discovery]
    settings: dict[str, Any]
    packages: dict[str, str]


def build_manifest(study: Study, store: Store, result: Result, used: Reference) -> Manifest:
    models = {}
    reference = None
    if used.source and used.abilities:
        reference = ModelLine(used.source.provider_name, "reference", used.abilities.revision, used.abilities.evidence)
    for model in result.models:
        line = ModelLine(model.provider, model.status, None, None, cutoff=model.cutoff)
        if model.assessment:
            abilities = model.assessment.abilities
            line = replace(
                line,
                revision=abilities.revision,
                evidence=abilities.evidence,
                exact_min_k_pp=abilities.exact_min_k_pp,
                holdout_auc=model.assessment.holdout_auc,
            )
        models[model.model] = line
    packages = {"python": platform.python_version(), "recall-pipeline": VERSION}
    for name in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            packages[name] = metadata.version(name)
    return Manifest(
        study=Path(os.path.relpath(study.path.resolve(), store.root)).as_posix(),
        input_hashes=study.input_hashes,
        seed=study.settings.seed,
        limit=study.limit,
        models=models,
        reference=reference,
        discoveries=study.discoveries,
        settings=study.settings.model_dump(mode="json"),
        packages=packages,
    )


def to_repeat(path: Path, study_path: Path | None, out: Path) -> tuple[Path, Overrides]:
    """Return the study that made a manifest, and the overrides that pin its models. A changed input is refused."""
    manifest = read_json(path, Manifest)
    is_named_by_user = study_path is not None
    study_path = study_path or Path(os.path.normpath(path.resolve().parent / manifest.study))
    files = {name: study_path.parent / name.replace("\\", "/") for name in manifest.input_hashes}
    files[next(iter(files))] = study_path  # The first is the study file itself.
    changed = [
        f"{file} {'has changed' if file.exists() else 'is missing'}. Restore it, or run without --from-manifest."
        for name, file in files.items()
        if not file.exists() or file_digest(file) != manifest.input_hashes[name]
    ]
    if changed:
        raise InputError.listing(path, changed)

    overrides = Overrides(manifest.limit, {}, manifest.discoveries)
    study = load_study(study_path, Store.at(out), overrides)
    sources = [(m.source, manifest.models.get(key)) for key, m in study.models.items() if not m.recipe]
    for source, line in [*sources, (study.reference, manifest.reference)]:
        if source and kind_of(source).runs_code:
            _require_same_code(path, study_path, source, line, is_named_by_user)
        if source and source.provider and source.provider.api_key_call:
            _require_same_code(path, study_path, source, None, is_named_by_user)
        if source and kind_of(source).has_weights and line and line.revision:
            with suppress(ModelError):
                if weights.revision(source) == line.revision:
                    continue
            if source.folder:
                raise InputError(f"{path}: the model in {source.folder} has changed. Restore it.")
            overrides.revisions[source.id] = line.revision
    return study_path, overrides


def _require_same_code(path: Path, study: Path, source: Source, line: ModelLine | None, is_named_by_user: bool) -> None:
    """Refuse a Python model that only the manifest leads to, or whose source has changed since."""
    if not is_named_by_user:
        raise InputError(
            f"{path} leads to {study}, which runs Python code. If you trust that study, name it yourself: "
            "`run STUDY --from-manifest FILE`."
        )
    if line and line.revision and line.revision != source.code_revision:
        raise InputError(
            f"{path}: the source of {source.call} has changed. Restore it, or run without --from-manifest."
        )
