"""The job that brings a whole study up to date. Its one step starts the runs that the `run` command would."""

import shutil
from dataclasses import replace

import dagster as dg

from recall_pipeline.errors import ModelError
from recall_pipeline.orchestration.launch import ProjectLauncher, launch, launch_standalone
from recall_pipeline.orchestration.problems import errors_as_failures
from recall_pipeline.orchestration.resources import BUDGET_TAG, UPDATE_JOB, Names, StudyResource
from recall_pipeline.pipeline.asset import STUDY, AssetContext
from recall_pipeline.pipeline.failures import Problem
from recall_pipeline.pipeline.running import bring_up_to_date, chosen_models
from recall_pipeline.pipeline.workload import Workload

DESCRIPTION = "Brings the whole study up to date: its inputs, every model, the ranking and the report."
_IN_PROGRESS = [dg.DagsterRunStatus.NOT_STARTED, dg.DagsterRunStatus.STARTING, dg.DagsterRunStatus.STARTED]


def _needs_no_set_up() -> None:
    """Do nothing, since Dagster's own log takes a child process's progress lines."""


def update_job(names: Names, in_own_project: bool, rows_from_asset: bool) -> dg.JobDefinition:
    def update(context: dg.OpExecutionContext, study: StudyResource, asset_context: AssetContext) -> dict[str, str]:
        """Return the message of each model that failed."""

        def launch_here(asset_context: AssetContext, workload: Workload) -> dict[str, Problem]:
            instance = context.instance
            if in_own_project:
                launcher = ProjectLauncher(context.repository_def, names, asset_context.budget_id)
                return launch(launcher, instance, asset_context, [workload.model_ids])
            # No other process can open an instance that is only in memory.
            set_up_process = None if instance.is_ephemeral else _needs_no_set_up
            return launch_standalone(asset_context, workload, study.parsed_overrides, set_up_process, instance)

        model_ids = chosen_models(asset_context, None)
        result, _ = bring_up_to_date(
            asset_context, model_ids, launch_here, run_all=True, rows_from_asset=rows_from_asset
        )
        return {model.model: str(model.reason) for model in result.unfinished}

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
                raise ModelError("\n".join(f"{model_id}: {message}" for model_id, message in failed.items()))

    # On a worker, this step would hold a place that its own runs are waiting for.
    @dg.job(name=names.of(UPDATE_JOB), description=DESCRIPTION, executor_def=dg.in_process_executor)
    def job() -> None:
        step()

    return job
