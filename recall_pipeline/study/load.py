"""Read and check a study file."""

import tomllib
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from recall_pipeline.errors import InputError
from recall_pipeline.store import Store
from recall_pipeline.study.discovered import Discoveries, Discovery
from recall_pipeline.study.entries import Answers, ModelEntry, Plant, Watch
from recall_pipeline.study.given import given_study
from recall_pipeline.study.layout import Columns
from recall_pipeline.study.models import Model, resolve_models
from recall_pipeline.study.providers import PYTHON, Provider, PythonLimits
from recall_pipeline.study.settings import Masked, Race, Recall, Settings
from recall_pipeline.study.sources import Source, resolve_source
from recall_pipeline.study.study import Study
from recall_pipeline.text import read_text

AUDIT_STUDY = "audit.toml"
MAX_STUDY_BYTES = 2**20
_TRIAL_MINIMUMS = {"min_valid": 2, "min_clean_rows": 1, "min_clean_dates": 1}
_TABLES: dict[str, Any] = {
    "models": ModelEntry,
    "plant": Plant,
    "providers": Provider,
    "answers": Answers,
    "recall": Recall,
    "masked": Masked,
    "race": Race,
    "columns": Columns,
    "watch": Watch,
}


@dataclass(frozen=True)
class Overrides:
    """What a trial or a repeat from a manifest changes. `given` names a study in memory that replaces the file."""

    limit: int | None = None
    revisions: dict[str, str] = field(default_factory=dict)
    discoveries: list[Discovery] | None = None
    given: str = ""


def read_settings(path: Path) -> Settings:
    return checked_settings(path, read_tables(path))


def read_tables(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_STUDY_BYTES:
            raise InputError(f"{path} is too large for a study file. Name the study, not its rows.")
        return tomllib.loads(read_text(path))
    except OSError as error:
        raise InputError(
            f"{path}: {error.strerror}. Name a study file, or write one with `recall-pipeline init DIR`."
        ) from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{path} is not valid TOML: {error}. Put text in quotes, and write paths with forward slashes."
        ) from None


def checked_settings(place: object, tables: dict[str, Any]) -> Settings:
    try:
        return Settings.model_validate(tables)
    except ValidationError as error:
        raise InputError.listing(place, [_explain(problem) for problem in error.errors()]) from None


def _explain(problem: Any) -> str:
    """Return one of pydantic's validation errors as a sentence that names the key and the remedy."""
    place = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in problem["loc"])[1:]
    if problem["type"] == "missing":
        return f"`{place}` is missing. Add it."
    if problem["type"] != "extra_forbidden":
        message = problem["msg"].removeprefix("Value error, ")
        return f"`{place}`: {message}." if place else f"{message}."
    *parents, key = problem["loc"]
    table = next((_TABLES[part] for part in reversed(parents) if part in _TABLES), Settings)
    if parents == ["providers", PYTHON]:
        table = PythonLimits
    keys = [name for name, info in table.model_fields.items() if not info.validation_alias]
    if close := get_close_matches(key.lower(), keys, n=1):
        return f"unknown key `{place}`. Did you mean `{close[0]}`?"
    if parents and key in Settings.model_fields:
        return f"unknown key `{place}`. Move `{key}` above the first [table]."
    return f"unknown key `{place}`. The keys here are {', '.join(keys)}."


def load_study(path: Path, store: Store, overrides: Overrides | None = None) -> Study:
    """Read a study file, add the models that its watches have discovered, and apply the overrides."""
    overrides = overrides or Overrides()
    given = given_study(overrides.given) if overrides.given else None
    settings = given.settings if given else read_settings(path)
    calls = [*(entry.call for entry in settings.models), *(each.api_key_call for each in settings.providers.values())]
    if path.name.lower() == AUDIT_STUDY and any(calls):
        raise InputError(
            f"{path}: `audit` writes a study of this name to its output folder, so it may not name code. "
            "List Python models in a study with another name."
        )
    discoveries = overrides.discoveries
    if discoveries is None:
        discoveries = Discoveries.load(store.discovered).models
    # No watch finds these, and what the output folder holds may not name code.
    discoveries = [each for each in discoveries if each.provider.strip().lower() != PYTHON]
    models = resolve_models(path, settings, discoveries)
    for model_id, code in given.functions.items() if given else ():
        models[model_id].source._code = code
    for model_id in models.keys() & overrides.revisions.keys():
        pinned = models[model_id].source.model_copy(update={"revision": overrides.revisions[model_id]})
        models[model_id] = replace(models[model_id], source=pinned)

    reference = _reference(path, settings, models, overrides)
    if overrides.limit:
        # Planting on a trial's few rows would take minutes and show nothing.
        models = {model_id: model for model_id, model in models.items() if not model.recipe}
        settings = settings.model_copy(update=_TRIAL_MINIMUMS | {"race": None})
    found = [each for each in discoveries if each.id in models and models[each.id].discovered]
    return Study(path, settings, models, reference, found, overrides.limit, given.hash if given else "")


def _reference(path: Path, settings: Settings, models: dict[str, Model], overrides: Overrides) -> Source | None:
    """Return the source of the study's reference model, which need not be one of its listed models."""
    if not settings.reference:
        return None
    if settings.reference in models:
        model = models[settings.reference]
        if model.planted or model.source.predictions:
            raise InputError(f"{path}: a planted or imported model can't be the reference. Name an untouched one.")
        if model.source.call:
            raise InputError(f"{path}: a Python model gives no logprobs, so it can't be the reference. Name another.")
        return model.source
    entry = ModelEntry.model_construct(id=settings.reference, revision=overrides.revisions.get(settings.reference))
    return resolve_source(entry, settings, path.parent)
