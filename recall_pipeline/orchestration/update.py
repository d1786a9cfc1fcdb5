"""The job that brings a whole study up to date. Its one step starts the runs that the `run` command would."""

import shutil
from collections.abc import Callable
from dataclasses import replace

import dagster as dg

from recall_pipeline.errors import ModelError
from recall_pipeline.exits import error_for
from recall_pipeline.orchestration.problems import Problem, errors_as_failures, problem_in
from recall_pipeline.orchestration.resources import BUDGET_TAG, UPDATE_JOB, Names, StudyResource
from recall_pipeline.pipeline.asset import STUDY, AssetContext
from recall_pipeline.pipeline.running import bring_up_to_date, chosen_models, exclusive_access

DESCRIPTION = "Brings the whole study up to date: its inputs, every model, the ranking and the report."
_IN_PROGRESS = [dg.DagsterRunStatus.NOT_STARTED, dg.DagsterRunStatus.STARTING, dg.DagsterRunStatus.STARTED]

# Returns the message of each model that failed.
Update = Callable[[dg.OpExecutionContext, StudyResource, AssetContext], dict[str, str]]


def _needs_no_set_up() -> None:
    """Do nothing, since Dagster's own log takes a child process's progress lines."""


def update_standalone(
    context: dg.OpExecutionContext, study: StudyResource, asset_context: AssetContext
) -> dict[str, str]:
    """Update as the `run` command does: check the budgets, and then run providers side by side or on workers."""
    # No other process can open an instance that is only in memory.
    set_up_process = None if context.instance.is_ephemeral else _needs_no_set_up
    result, _ = bring_up_to_date(
        asset_context,
        study.parsed_overrides,
        chosen_models(asset_context, None),
        set_up_process,
        instance=context.instance,
    )
    return {model.model: str(model.reason) for model in result.unfinished}


def update_in_own_project(
    context: dg.OpExecutionContext, study: StudyResource, asset_context: AssetContext
) -> dict[str, str]:
    """Update through the project's own jobs, since only they can load rows from one of its assets."""

    def run(name: str, model_id: str | None = None) -> Problem | None:
        outcome = context.repository_def.get_job(study.names.of(name)).execute_in_process(
            instance=context.instance,
            partition_key=model_id,
            raise_on_error=False,
            tags={BUDGET_TAG: asset_context.budget_id},
        )
        return problem_in(outcome.all_events)

    def require(name: str) -> None:
        if problem := run(name):
            raise error_for(problem.exit_code, problem.message)

    with exclusive_access(asset_context.store):
        require("read_inputs")
        problems = {model_id: run("score_model", model_id) for model_id in chosen_models(asset_context, None)}
        require("rank_models")
    return {model_id: problem.message for model_id, problem in problems.items() if problem}


def update_job(names: Names, update: Update) -> dg.JobDefinition:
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
