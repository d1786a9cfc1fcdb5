"""Automation. What may spend money starts by itself only in a study with `watch` or `automate`."""

import datetime as dt
import json
import os
from collections.abc import Callable, Mapping
from typing import Any

import dagster as dg

from recall_pipeline.errors import InputError
from recall_pipeline.orchestration.instance import SCORING_TAG
from recall_pipeline.orchestration.mornings import (
    follow_forecasts,
    forecast_comes_first,
    is_forecasting,
    model_versions,
    new_open_rows,
    unfinished_runs,
)
from recall_pipeline.orchestration.resources import StudyResource
from recall_pipeline.pipeline.asset import STUDY, Snapshot
from recall_pipeline.pipeline.failures import failure_of
from recall_pipeline.pipeline.graph import is_published, model_evaluation, report, top3
from recall_pipeline.pipeline.releases import poll_releases
from recall_pipeline.pipeline.running import needs_run
from recall_pipeline.store import digest

POLL_SECONDS = int(os.environ.get("RECALL_POLL_SECONDS") or 3600)
CHECK_SECONDS = min(POLL_SECONDS, 10)
# Runs that began this recently are waited for, so that a morning gets one ranking and not one after each run.
_SECONDS_OF_A_BURST = 300
_BROKEN = "broken: "


def _observed(instance: dg.DagsterInstance, study: StudyResource) -> Snapshot:
    """Load the study, tell Dagster its models and versions, and return what is current in its folder."""
    asset_context = study.asset_context()
    study.observe(instance, asset_context)
    return Snapshot(asset_context)


def _is_worth_trying(snapshot: Snapshot, model_id: str) -> bool:
    """Return whether the model is unfinished, and another try could help."""
    failure = failure_of(snapshot.context.for_model(model_id))
    return needs_run(snapshot, model_id) and not (failure and failure.final)


def new_releases(context: dg.SensorEvaluationContext, study: StudyResource) -> dg.SensorResult:
    """Gives each new model of a watched provider or author its partition and one run."""
    notes = poll_releases(study.asset_context(), dt.datetime.now(dt.UTC).date())
    for note in notes:
        context.log.warning(note)
    snapshot = _observed(context.instance, study)
    requested = json.loads(context.cursor or "[]")
    new = [found.id for found in snapshot.context.study.discoveries if found.id not in requested]
    runs = [dg.RunRequest(partition_key=model_id) for model_id in new if needs_run(snapshot, model_id)]
    skip_reason = None
    if not runs:
        skip_reason = " ".join(notes) or "No new model."
    return dg.SensorResult(runs, skip_reason, json.dumps(requested + new))


def study_changes(context: dg.SensorEvaluationContext, study: StudyResource) -> dg.SensorResult:
    """Runs the models that a change to the study or its rows has outdated or added."""
    snapshot = _observed(context.instance, study)
    asset_context = snapshot.context
    before = json.loads(context.cursor or "null")
    if before is not None and forecast_comes_first(context.instance, study, asset_context):
        return dg.SensorResult(skip_reason="The open rows are asked first.", cursor=context.cursor)
    versions = model_versions(asset_context)
    due = []
    for model_id, model in asset_context.study.models.items():
        if before is None or (model.discovered and model_id not in before):
            # Merely opening the UI starts no model, and a new release has its run from `new_releases`.
            changed = bool(model_evaluation.last(asset_context.for_model(model_id))) and not snapshot.current(
                model_evaluation, model_id
            )
        else:
            changed = before.get(model_id) != versions[model_id]
        if changed and needs_run(snapshot, model_id):
            due.append(model_id)
    return dg.SensorResult([dg.RunRequest(partition_key=model_id) for model_id in due], cursor=json.dumps(versions))


def follow_results(context: dg.SensorEvaluationContext, study: StudyResource) -> dg.SensorResult:
    """Ranks again after an edit, and when a model finishes or fails, so that top3 tells the truth. Calls no model."""
    try:
        snapshot = _observed(context.instance, study)
    except InputError as error:
        # The run fails with this message, and puts it on top3's page.
        version = _BROKEN + digest(str(error))
        if version == context.cursor:
            raise
        return dg.SensorResult([dg.RunRequest()], cursor=version)
    asset_context = snapshot.context
    if is_forecasting(context.instance) or unfinished_runs(context.instance, SCORING_TAG, _SECONDS_OF_A_BURST):
        return dg.SensorResult(skip_reason="It ranks once the runs under way have ended.", cursor=context.cursor)
    version = digest(snapshot.expected(top3, None, ""), snapshot.expected(report, None, ""))
    was_broken = (context.cursor or "").startswith(_BROKEN)
    has_begun = (asset_context.store.root / "result.json").exists() or any(
        snapshot.current(model_evaluation, model_id) or failure_of(asset_context.for_model(model_id))
        for model_id in asset_context.study.models
    )
    is_due = was_broken or (has_begun and version != context.cursor and not is_published(snapshot))
    return dg.SensorResult([dg.RunRequest()] if is_due else [], cursor=version)


def weekly_catch_up(context: dg.ScheduleEvaluationContext, study: StudyResource) -> list[dg.RunRequest]:
    """Runs the models that new rows have outdated, waiting ones included, and resumes incomplete ones."""
    snapshot = _observed(context.instance, study)
    due = [model_id for model_id in snapshot.context.study.models if _is_worth_trying(snapshot, model_id)]
    return [dg.RunRequest(run_key=model_id, partition_key=model_id) for model_id in due]


def automation(
    study: StudyResource, jobs: Mapping[str, Any]
) -> tuple[list[dg.SensorDefinition], dg.ScheduleDefinition]:
    """Return the study's sensors and its schedule."""
    names = study.names
    opted_in = "RUNNING" if study.is_automated() else "STOPPED"

    def common_options(tick: Callable[..., Any]) -> dict[str, Any]:
        return {
            "name": names.of(tick.__name__),
            "description": tick.__doc__,
            "required_resource_keys": {names.of(STUDY)},
        }

    def with_study(tick: Callable[..., Any]) -> Callable[..., Any]:
        def evaluate(context: Any) -> Any:
            try:
                return tick(context, getattr(context.resources, names.of(STUDY)))
            except InputError as error:
                if tick in (new_releases, weekly_catch_up):
                    raise dg.Failure(str(error)) from None
                # The others tick every few seconds, and would fill the terminal with stack traces.
                return dg.SkipReason(str(error))

        return evaluate

    sensors = [
        dg.sensor(
            job=jobs[job] if job else None,
            minimum_interval_seconds=seconds,
            default_status=dg.DefaultSensorStatus[status],
            **common_options(tick),
        )(with_study(tick))
        for tick, job, seconds, status in (
            (new_releases, "add_model", POLL_SECONDS, opted_in),
            (study_changes, "add_model", CHECK_SECONDS, opted_in),
            (new_open_rows, "forecast_model", CHECK_SECONDS, opted_in),
            (follow_results, "rank_models", CHECK_SECONDS, "RUNNING"),
            (follow_forecasts, None, CHECK_SECONDS, "RUNNING"),
        )
    ]
    weekly = dg.schedule(
        "0 6 * * 1",
        job=jobs["add_model"],
        execution_timezone="UTC",
        default_status=dg.DefaultScheduleStatus[opted_in],
        **common_options(weekly_catch_up),
    )
    return sensors, weekly(with_study(weekly_catch_up))
