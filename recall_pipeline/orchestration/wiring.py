"""Each asset as Dagster runs it: its lineage, its partition, its checks and what the UI shows."""

import inspect
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any

import dagster as dg
import pandas as pd

from recall_pipeline.errors import InputError, ModelError
from recall_pipeline.exits import error_for, exit_code, one_line
from recall_pipeline.orchestration import display
from recall_pipeline.orchestration.mornings import show_forecasts
from recall_pipeline.orchestration.problems import errors_as_failures
from recall_pipeline.orchestration.resources import (
    BUDGET_TAG,
    Names,
    StudyResource,
)
from recall_pipeline.pipeline import failures
from recall_pipeline.pipeline.asset import (
    FORWARD,
    INPUTS,
    LAST_RANKING,
    LEDGER,
    MODEL_SETTINGS,
    RESULTS,
    STUDY,
    UNFINISHED_MODELS,
    Asset,
    AssetContext,
    NotReady,
    Snapshot,
    materialise,
)
from recall_pipeline.pipeline.forward_run import forecast_model
from recall_pipeline.pipeline.graph import (
    ASSETS,
    evaluation_rows,
    model_answers,
    model_evaluation,
    model_forecast,
    top3,
)
from recall_pipeline.pipeline.last_report import on_unreadable_study
from recall_pipeline.pipeline.steps.positions import withdraw_weights
from recall_pipeline.results.types import Failure, Result
from recall_pipeline.rows.inputs import checked_inputs
from recall_pipeline.stamps import Check, Stored
from recall_pipeline.store import digest

_ENDED = (dg.DagsterRunStatus.CANCELING, dg.DagsterRunStatus.CANCELED, dg.DagsterRunStatus.FAILURE)
_POLL_SECONDS = 2


def _budget_id(run: dg.DagsterRun) -> str:
    """Return the id of the run's budget.

    A backfill or a command has one for all its runs, and a re-execution its own.
    """
    own = None if run.parent_run_id else run.tags.get(BUDGET_TAG)
    return run.tags.get("dagster/backfill") or own or run.run_id


def _stop_check(context: dg.AssetExecutionContext) -> Callable[[], bool]:
    """Return a function that says whether the run has ended. Terminating one sends no signal to a worker's step."""
    instance, run_id = context.instance, context.run.run_id

    @lru_cache(maxsize=1)
    def has_ended(_: float) -> bool:
        run = instance.get_run_by_id(run_id)
        return run is None or run.status in _ENDED

    return lambda: has_ended(time.monotonic() // _POLL_SECONDS)


def _asset_context(context: dg.AssetExecutionContext, study: StudyResource) -> AssetContext:
    return replace(study.asset_context(), budget_id=_budget_id(context.run), cancelled=_stop_check(context))


def _as_stored(stored: Stored) -> Iterator[Any]:
    return display.step_results(stored.version, stored.stamp.notes, stored.stamp.checks)


def _rows_digest(rows: Any) -> str:
    """Return a hash of the rows that an asset of the user's project gave."""
    if not isinstance(rows, pd.DataFrame):
        raise InputError("The asset named by `rows` must return a pandas DataFrame.")
    cells = pd.util.hash_pandas_object(rows.astype(str)).to_numpy().tobytes()
    return digest([([str(name) for name in rows.columns], cells)])


def _shared_step(
    asset: Asset, context: dg.AssetExecutionContext, study: StudyResource, **outside: Any
) -> Iterator[Any]:
    """Make an asset that has no partitions, and yield its events. `outside` may hold `rows`."""
    given = _rows_digest(outside["rows"]) if outside else ""
    try:
        asset_context = _asset_context(context, study)
        stored = materialise(asset, asset_context, given, **outside)
    except InputError as error:
        if asset is evaluation_rows and study.store.ledger.exists():
            withdraw_weights(study.store, one_line(error), exit_code(error))
            show_forecasts(context.instance, study.names, study.store)
        raise
    yield from _as_stored(stored)
    if asset.group == RESULTS:
        _unsync_if_models_lack(context, study.names, asset_context)


def _unsync_if_models_lack(context: dg.AssetExecutionContext, names: Names, asset_context: AssetContext) -> None:
    ranking = top3.last(asset_context)
    if ranking and ranking.value(Result).unfinished:
        display.keep_unsynced(context.instance, names)


def _hint_on_sensors(instance: dg.DagsterInstance, study: StudyResource) -> dict[str, str]:
    """Return an entry for top3's page if the study has asked for automation since the daemon loaded its sensors."""
    if instance.is_ephemeral or not study.is_automated():
        return {}
    known = {state.instigator_name for state in instance.all_instigator_state()}
    if study.names.of("follow_results") not in known or study.names.of("new_releases") in known:
        return {}
    return {"automation": "Off, since the UI began before the study asked for it. Restart the UI to turn it on."}


def _ranking_step(asset: Asset, context: dg.AssetExecutionContext, study: StudyResource) -> Iterator[Any]:
    """Make top3, whose page is where users look. It also shows an error in the study, and the models' failed checks."""
    try:
        asset_context = _asset_context(context, study)
        if not study.rows_from_asset and not Snapshot(asset_context).current(evaluation_rows):
            checked_inputs(asset_context.study, needs_outcomes=False)  # Bad rows would only show as outdated models.
        stored = materialise(asset, asset_context)
    except InputError as error:
        failure = on_unreadable_study(study.store, one_line(error))
        yield from display.show_failure(context.instance, study.names, asset, failure)
        raise
    display.repeat_failed_checks(context, study.names, asset_context)
    notes = _hint_on_sensors(context.instance, study) | stored.stamp.notes
    yield from display.step_results(stored.version, notes, stored.stamp.checks)
    display.repeat_hidden_checks(context, stored.stamp.checks)
    _unsync_if_models_lack(context, study.names, asset_context)


def _make_for_model(asset: Asset, asset_context: AssetContext, is_retry: bool) -> Stored:
    """Make one model's partition of an asset, and keep the model's stored failure up to date."""
    failure = failures.failure_of(asset_context)
    if asset is model_answers and failure and failure.budget_id == asset_context.budget_id and not is_retry:
        raise error_for(failure.exit_code, failure.message)  # Its probe has just failed.
    try:
        stored = forecast_model(asset_context) if asset is model_forecast else materialise(asset, asset_context)
    except NotReady:
        raise
    except Exception as error:
        with suppress(OSError):
            failures.record(asset_context, error, one_line(error))
        raise
    if asset in (model_answers, model_evaluation):  # The model has answered, so its failure is over.
        failures.clear(asset_context)
    return stored


def _as_unusable(asset: Asset, failure: Failure) -> Iterator[Any]:
    """Return the events for an abandoned model. Nobody listed it or can mend it, so it fails no run and no check."""
    check = Check(True, f"Not checked, as the model is unusable: {failure.message}")
    return display.step_results("unusable", {"unusable": failure.message}, dict.fromkeys(asset.checks, check))


def _model_step(asset: Asset, context: dg.AssetExecutionContext, study: StudyResource) -> Iterator[Any]:
    """Make the run's partition of an asset, and yield its events."""
    asset_context = _asset_context(context, study).for_model(context.partition_key)
    if asset_context.model_id not in asset_context.study.models:
        raise InputError(
            f"{asset_context.study.path} has no model {asset_context.model_id!r}. List it, or choose another partition."
        )
    try:
        stored = _make_for_model(asset, asset_context, is_retry=bool(context.run.parent_run_id))
    except (InputError, ModelError):
        if asset is model_forecast:  # Dagster will skip `forecasts`, whose page would go on showing the last morning.
            show_forecasts(context.instance, study.names, study.store)
        failure = failures.failure_of(asset_context)
        if failure is None or not failures.is_abandoned(asset_context):
            raise
        yield from _as_unusable(asset, failure)
    else:
        yield from _as_stored(stored)


def _definition(
    asset: Asset, names: Names, models: dg.PartitionsDefinition, rows: dg.AssetKey | None
) -> dg.AssetsDefinition:
    key = names.key(asset.name)
    resource = names.of(STUDY)
    step: Callable[..., Iterator[Any]] = _model_step if asset.per_model else _shared_step
    if asset is top3:
        step = _ranking_step
    partitions = models if asset.per_model else None
    description = inspect.getdoc(asset.make)
    if asset.group == RESULTS:
        description = f"{display.links(names)}\n\n{description}"

    def compute(context: dg.AssetExecutionContext, **outside: Any) -> Iterator[Any]:
        with errors_as_failures(context.log), warnings.catch_warnings(action="ignore", category=dg.PreviewWarning):
            yield from step(asset, context, getattr(context.resources, resource), **outside)

    return dg.asset(
        key=key,
        description=description,
        group_name=names.of(asset.group),
        code_version=asset.code_version,
        partitions_def=partitions,
        op_tags={"dagster/priority": 1} if asset.group == FORWARD else None,  # It has a deadline.
        deps=[names.key(name) for name in [*asset.all_external_deps, *(each.name for each in asset.upstream)]],
        ins={"rows": dg.AssetIn(rows)} if rows and asset is evaluation_rows else None,
        required_resource_keys={resource},
        io_manager_key=names.of("study_io"),
        # Without `partitions_def`, which is in preview, one model's pass would hide another's failure.
        check_specs=[
            dg.AssetCheckSpec(name, asset=key, description=text, partitions_def=partitions)
            for name, text in asset.checks.items()
        ],
    )(compute)


def asset_definitions(names: Names, models: dg.PartitionsDefinition, rows: dg.AssetKey | None) -> list[Any]:
    """Return the external assets, and a Dagster definition of each declared asset."""
    group = names.of(INPUTS)
    with warnings.catch_warnings(action="ignore", category=dg.PreviewWarning):
        return [
            dg.AssetSpec(names.key(STUDY), description="The study file and the files that it names.", group_name=group),
            dg.AssetSpec(
                names.key(MODEL_SETTINGS),
                description="What in the study and its files bears on one model.",
                group_name=group,
                partitions_def=models,
            ),
            dg.AssetSpec(
                names.key(UNFINISHED_MODELS),
                description=f"Keeps the results unsynced while a model has none. {display.links(names)}",
                group_name=names.of(RESULTS),
            ),
            dg.AssetSpec(
                names.key(LEDGER),
                description="The sealed answers of every forecast so far, with their questions and outcomes.",
                group_name=names.of(FORWARD),
                deps=[names.key(model_forecast.name)],
            ),
            dg.AssetSpec(
                names.key(LAST_RANKING),
                description="What top3 last published, however old. A forecast takes its leaders and blend from it.",
                group_name=names.of(FORWARD),
            ),
            *(_definition(asset, names, models, rows) for asset in ASSETS.values()),
        ]
