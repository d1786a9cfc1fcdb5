"""The job that brings a whole study up to date. Its one step starts the runs that the `run` command would."""

import shutil
from contextlib import nullcontext
from dataclasses import replace

import dagster as dg

from recall_pipeline.errors import ModelError
from recall_pipeline.forward.ledger import Ledger
from recall_pipeline.orchestration import display
from recall_pipeline.orchestration.launch import ProjectLauncher, launch, launch_standalone
from recall_pipeline.orchestration.mornings import show_forecasts
from recall_pipeline.orchestration.problems import errors_as_failures
from recall_pipeline.orchestration.resources import BUDGET_TAG, UPDATE_JOB, Names, StudyResource
from recall_pipeline.pipeline.asset import STUDY, AssetContext, materialise
from recall_pipeline.pipeline.failures import Problem
from recall_pipeline.pipeline.forward_run import ask_models, no_weights_on_error
from recall_pipeline.pipeline.graph import evaluation_rows, forecasts, model_forecast
from recall_pipeline.pipeline.running import bring_up_to_date, chosen_models
from recall_pipeline.pipeline.steps.forward import has_time_left, open_row_count, study_rows
from recall_pipeline.pipeline.steps.positions import models_to_forecast
from recall_pipeline.pipeline.workload import Workload

DESCRIPTION = "Brings the whole study up to date: its inputs, the forecast, every model, the ranking and the report."
_IN_PROGRESS = [dg.DagsterRunStatus.NOT_STARTED, dg.DagsterRunStatus.STARTING, dg.DagsterRunStatus.STARTED]


def _needs_no_set_up() -> None:
    """Do nothing, since Dagster's own log takes a child process's progress lines."""


def _forecast(context: dg.OpExecutionContext, study: StudyResource, asset_context: AssetContext) -> list[str]:
    """Ask the open rows that can still be answered in time, and return the problems of the models that failed."""
    store, names = asset_context.store, study.names
    if study.rows_from_asset:
        ProjectLauncher(context.repository_def, names, asset_context.budget_id).require(context.instance, "read_rows")
    problems = []
    try:
        with no_weights_on_error(store) if store.ledger.exists() else nullcontext():
            ledger = Ledger.of(store)
            rows = evaluation_rows.last(asset_context)
            if rows is None or not study.rows_from_asset:
                rows = materialise(evaluation_rows, asset_context, ledger=ledger)
            if has_time_left(rows) and (model_ids := models_to_forecast(asset_context)):
                problems = ask_models(asset_context, model_ids, rows, ledger).problems
                for model_id in model_ids:
                    display.show_partition(context, names, model_forecast, asset_context.for_model(model_id))
            elif open_row_count(rows) or ledger.length:
                materialise(forecasts, asset_context)
    finally:
        show_forecasts(context.instance, names, store)
    return problems


def update_job(names: Names, in_own_project: bool) -> dg.JobDefinition:
    def update(context: dg.OpExecutionContext, study: StudyResource, asset_context: AssetContext) -> list[str]:
        """Return a message for each model that failed."""

        def launch_here(asset_context: AssetContext, workload: Workload) -> dict[str, Problem]:
            instance = context.instance
            if in_own_project:
                launcher = ProjectLauncher(context.repository_def, names, asset_context.budget_id)
                return launch(launcher, instance, asset_context, [workload.model_ids])
            # No other process can open an instance that is only in memory.
            set_up_process = None if instance.is_ephemeral else _needs_no_set_up
            return launch_standalone(asset_context, workload, study.parsed_overrides, set_up_process, instance)

        problems = _forecast(context, study, asset_context)  # First, since it has a deadline.
        rows = evaluation_rows.last(asset_context)
        if rows and has_time_left(rows) and not study_rows(asset_context, rows).resolved:
            return problems  # A study that begins with open rows has nothing to score yet.
        model_ids = chosen_models(asset_context, None)
        result, _ = bring_up_to_date(
            asset_context, model_ids, launch_here, run_all=True, rows_from_asset=study.rows_from_asset
        )
        return problems + [f"{model.model}: {model.reason}" for model in result.unfinished]

    @dg.op(
        name=names.of("update_assets"),
        description=DESCRIPTION,
        required_resource_keys={names.of(STUDY)},
        out=dg.Out(dg.Nothing),
    )
    def step(context: dg.OpExecutionContext) -> None:
        study = getattr(context.resources, names.of(STUDY))
        with errors_as_failures(context.log):
            asset_context = replace(study.asset_context(), budget_id=context.run_id)
            try:
                failed = update(context, study, asset_context)
            finally:
                # If this run is terminated, the runs that it started must stop spending too.
                own = dg.RunsFilter(tags={BUDGET_TAG: asset_context.budget_id}, statuses=_IN_PROGRESS)
                for run in context.instance.get_runs(own):
                    context.instance.report_run_canceled(run)
            shutil.rmtree(asset_context.store.spending(asset_context.budget_id), ignore_errors=True)
            if failed:
                raise ModelError("\n".join(failed))

    # On a worker, this step would hold a place that its own runs are waiting for.
    @dg.job(name=names.of(UPDATE_JOB), description=DESCRIPTION, executor_def=dg.in_process_executor)
    def job() -> None:
        step()

    return job
