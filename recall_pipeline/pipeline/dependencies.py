"""The part of the study that each asset depends on. When that part changes, the asset is made again."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

from recall_pipeline.backends.local.weights import folder_revision
from recall_pipeline.backends.registry import kind_of
from recall_pipeline.pipeline.asset import AssetContext
from recall_pipeline.pipeline.racing import entrants
from recall_pipeline.rows.inputs import inputs_digest, layout_of
from recall_pipeline.store import digest, file_digest
from recall_pipeline.study.cutoffs import REGISTRY
from recall_pipeline.study.sources import Source


def identity(source: Source) -> list[Any]:
    """Return all that decides a source's replies, including the content of its folder of weights."""
    return [source.identity(), folder_revision(source.folder) if source.folder else None]


def rows_settings(context: AssetContext) -> str:
    return inputs_digest(context.study)


def corpus_settings(context: AssetContext, key: str) -> list[Any]:
    study = context.study
    return [study.input_hashes.get(getattr(study.settings, key)), layout_of(study)]


def study_keys(*names: str) -> Callable[[AssetContext], Any]:
    """Return a function that gives the values of these keys of the study."""
    return lambda context: attrgetter(*names)(context.study.settings)


def reference_settings(context: AssetContext) -> list[Any] | None:
    return identity(context.study.reference) if context.study.reference else None


def planting_settings(context: AssetContext) -> list[Any]:
    return [identity(context.model.source), context.model.recipe, context.model.cutoff]


def _own_settings(context: AssetContext) -> list[Any]:
    """Return all of the study that bears on what one model is asked, without a race."""
    study, model = context.study, context.model
    shared = study.settings.model_dump(include={"min_valid", "min_clean_rows", "min_clean_dates", "recall", "cutoffs"})
    is_reference = study.reference is not None and study.reference.id == model.id
    known_cutoffs = None
    if kind_of(model.source).is_remote:  # The name that answers is looked up in these.
        known_cutoffs = [dict(model.own_cutoffs), model.first_seen, file_digest(REGISTRY)]
    return [
        identity(model.source),
        model.cutoff,
        model.cutoff_basis,
        model.released,
        known_cutoffs,
        model.recipe,
        model.discovered,
        is_reference,
        shared,
    ]


def race_settings(context: AssetContext, with_discovered: bool = True) -> list[Any] | None:
    settings = context.study.settings
    if settings.race is None:
        return None
    models = [model for model in entrants(context.study) if with_discovered or not model.discovered]
    each = [(model.id, _own_settings(context.for_model(model.id)), model.source.budget) for model in models]
    return [settings.race, settings.rank_by, settings.cost_bps, settings.seed, each]


def model_settings(context: AssetContext) -> list[Any]:
    """Return all of the study that bears on what one model is asked. A discovered model bears on no other."""
    return [_own_settings(context), race_settings(context, with_discovered=False)]


def settings_version(context: AssetContext) -> str:
    """Return a hash of all in the study's files that bears on one model's result."""
    study = context.study
    files = list(study.input_hashes.values())[1:]
    shared = study.settings.model_dump(
        exclude={"models", "providers", "watch", "max_new_per_day", "automate", "rank_by", "cost_bps", "trials"}
    )
    return digest(model_settings(context), files, shared, study.reference and identity(study.reference), study.limit)


def forecast_settings(context: AssetContext) -> list[Any]:
    return identity(context.model.source)
