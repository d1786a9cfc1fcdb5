"""The forward test in Dagster: the sensor that asks new open rows, and the one that keeps `forecasts`' page true."""

import json
import time
from collections.abc import Iterable
from typing import NamedTuple

import dagster as dg

from recall_pipeline.errors import InputError
from recall_pipeline.exits import exit_code, one_line
from recall_pipeline.forward.morning import CURRENT, Morning, utc_now
from recall_pipeline.orchestration import display
from recall_pipeline.orchestration.instance import FORECAST_TAG
from recall_pipeline.orchestration.resources import Names, StudyResource
from recall_pipeline.pipeline.asset import AssetContext, AssetOutput, Snapshot, materialise
from recall_pipeline.pipeline.dependencies import settings_version
from recall_pipeline.pipeline.graph import evaluation_rows, forecasts, model_forecast
from recall_pipeline.pipeline.steps.forward import has_time_left, open_row_count
from recall_pipeline.pipeline.steps.positions import (
    last_morning,
    models_to_forecast,
    withdraw_expired_weights,
    withdraw_weights,
)
from recall_pipeline.report import positions
from recall_pipeline.stamps import Stored
from recall_pipeline.store import Store, digest

# The seconds before a failed forecast is tried again. The last wait is repeated until the deadline.
_WAITS = (0, 30, 60, 120, 300)
# A run that was requested and left no trace is given this long.
_SECONDS_TO_START = 60
# Backtests and rankings give way to a forecast for at most this long, so that one which hangs holds up nothing.
_SECONDS_OF_PRECEDENCE = 600
_UNFINISHED = [
    dg.DagsterRunStatus.QUEUED,
    dg.DagsterRunStatus.NOT_STARTED,
    dg.DagsterRunStatus.STARTING,
    dg.DagsterRunStatus.STARTED,
]


class _Request(NamedTuple):
    """A model's last requested run: for which version of the study, when, and how many came before it."""

    version: str
    time: float
    retries: int


def unfinished_runs(instance: dg.DagsterInstance, tag: str, seconds: float = float("inf")) -> list[dg.DagsterRun]:
    """Return the runs with this tag that are queued or under way, and were created within so many seconds."""
    records = instance.get_run_records(dg.RunsFilter(tags={tag: "true"}, statuses=_UNFINISHED))
    return [each.dagster_run for each in records if time.time() - each.create_timestamp.timestamp() < seconds]


def model_versions(asset_context: AssetContext) -> dict[str, str]:
    """Return, for each model, a version that changes with the rows and with its settings."""
    # Rows that come from an asset change with no edit to any file.
    rows = evaluation_rows.last(asset_context)
    return {
        model_id: settings_version(asset_context.for_model(model_id)) + (rows.stamp.given if rows else "")
        for model_id in asset_context.study.models
    }


def _present_rows(study: StudyResource, asset_context: AssetContext) -> Stored | None:
    """Return the rows. A file that has changed is read here, since a run would first wait in the queue."""
    if study.rows_from_asset:
        return evaluation_rows.last(asset_context)
    try:
        return materialise(evaluation_rows, asset_context)
    except InputError as error:
        morning = last_morning(asset_context.store)[0]
        if morning and morning.problem != one_line(error) and asset_context.store.ledger.exists():
            withdraw_weights(asset_context.store, one_line(error), exit_code(error))
        raise


def _unasked(asset_context: AssetContext, model_ids: Iterable[str]) -> list[str]:
    snapshot = Snapshot(asset_context)
    return [model_id for model_id in model_ids if not snapshot.current(model_forecast, model_id)]


def forecast_comes_first(instance: dg.DagsterInstance, study: StudyResource, asset_context: AssetContext) -> bool:
    """Return whether new rows have a deadline ahead, and some model has yet to be asked them."""
    rows = _present_rows(study, asset_context)
    if rows is None or not has_time_left(rows):
        return False
    if time.time() - evaluation_rows.stamp_path(asset_context).stat().st_mtime > _SECONDS_OF_PRECEDENCE:
        return False
    return bool(_unasked(asset_context, models_to_forecast(asset_context))) or is_forecasting(instance)


def is_forecasting(instance: dg.DagsterInstance) -> bool:
    return bool(unfinished_runs(instance, FORECAST_TAG, _SECONDS_OF_PRECEDENCE))


def _is_due(last: _Request | None, is_unasked: bool, has_failed: bool, can_retry: bool) -> bool:
    """Return whether a model gets a run. `last` is its last request for the present rows."""
    if last is None:
        return is_unasked or (has_failed and can_retry)
    wait = _WAITS[min(last.retries, len(_WAITS) - 1)]
    if is_unasked:
        wait = max(wait, _SECONDS_TO_START)
    return can_retry and (is_unasked or has_failed) and time.time() - last.time >= wait


def new_open_rows(context: dg.SensorEvaluationContext, study: StudyResource) -> dg.SensorResult:
    """Asks new open rows of the models that `forecast` asks, and tries a failed one again until the deadline."""
    asset_context = study.asset_context()
    study.observe(context.instance, asset_context)
    rows = _present_rows(study, asset_context)
    if rows is None or not open_row_count(rows):
        return dg.SensorResult(skip_reason="No open row.")
    versions, model_ids = model_versions(asset_context), models_to_forecast(asset_context)
    stored = json.loads(context.cursor or "{}")
    requests = {key: _Request(*each) for key, each in stored.items() if each[0] == versions.get(key)}
    morning, unasked = last_morning(asset_context.store)[0], _unasked(asset_context, model_ids)
    failed = [model.model for model in morning.models if model.can_retry] if morning else []
    under_way = unfinished_runs(context.instance, FORECAST_TAG)
    busy = {run.tags.get("dagster/partition") for run in under_way if run.job_name == study.names.of("forecast_model")}
    can_retry, runs = has_time_left(rows), []
    for model_id in model_ids:
        last = requests.get(model_id)
        if model_id not in busy and _is_due(last, model_id in unasked, model_id in failed, can_retry):
            requests[model_id] = _Request(versions[model_id], time.time(), last.retries + 1 if last else 0)
            runs.append(dg.RunRequest(partition_key=model_id))
    return dg.SensorResult(runs, cursor=json.dumps(requests))


def _page(store: Store) -> AssetOutput:
    """Return the entries and the checks of the positions that were last written, as they stand now."""
    morning, table = last_morning(store)
    now = utc_now().to_pydatetime()
    morning = morning or Morning(now)
    return AssetOutput([], positions.metadata(morning, table), morning.checks(now))


def show_forecasts(instance: dg.DagsterInstance, names: Names, store: Store) -> None:
    """Put the last positions on `forecasts`' page, when no step of that asset will."""
    display.show_without_a_run(instance, names.key(forecasts.name), _page(store))


def follow_forecasts(context: dg.SensorEvaluationContext, study: StudyResource) -> dg.SensorResult:
    """Shows a forecast that was made outside Dagster, blanks expired weights, and fails a check on a quiet feed."""
    withdraw_expired_weights(study.store)
    page, key = _page(study.store), study.names.key(forecasts.name)
    version = digest(page.notes, page.checks)
    if version != context.cursor and not is_forecasting(context.instance):
        if not display.is_shown(context.instance, key, page):
            display.show_without_a_run(context.instance, key, page)
        return dg.SensorResult(skip_reason=page.checks[CURRENT].reason, cursor=version)
    return dg.SensorResult(skip_reason=page.checks[CURRENT].reason, cursor=context.cursor)
