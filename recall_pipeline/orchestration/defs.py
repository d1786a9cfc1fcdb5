"""Everything that Dagster loads for one study."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import dagster as dg

from recall_pipeline.orchestration.cluster import celery_executor
from recall_pipeline.orchestration.instance import FORECAST_TAG, SCORING_TAG
from recall_pipeline.orchestration.io_manager import io_manager_for
from recall_pipeline.orchestration.partitions import model_partitions
from recall_pipeline.orchestration.resources import StudyResource
from recall_pipeline.orchestration.sensors import automation
from recall_pipeline.orchestration.update import update_job
from recall_pipeline.orchestration.wiring import asset_definitions
from recall_pipeline.pipeline.asset import FORWARD, INPUTS, PER_MODEL, RESULTS, STUDY
from recall_pipeline.pipeline.graph import ASSETS

# Each job's assets or groups of assets, the tag that its runs are queued by, and what it is for.
JOBS = {
    "read_rows": (["evaluation_rows"], None, "The rows alone."),
    "read_inputs": ([INPUTS], None, "The rows, the questions, the reference model and the race."),
    "score_model": ([PER_MODEL], SCORING_TAG, "One model, without the ranking."),
    "rank_models": ([RESULTS], None, "The ranking and the report."),
    "add_model": ([INPUTS, PER_MODEL, RESULTS], SCORING_TAG, "One model, from rows to report."),
    "forecast_model": (["evaluation_rows", FORWARD], FORECAST_TAG, "One model's answers to the open rows."),
}


def build_defs(
    study: Path | str = "",
    out: Path | str = "",
    key_prefix: str | Sequence[str] = (),
    rows: str | Sequence[str] | dg.AssetKey | None = None,
) -> dg.Definitions:
    """A study's assets, checks, jobs and sensors, to merge into your own definitions.

    `rows` names an asset that returns a DataFrame, which takes the place of the study's file of rows.
    """
    resource = StudyResource(
        study=str(Path(study).absolute()) if study else "",
        out=str(Path(out).absolute()) if out else "",
        key_prefix=key_prefix if isinstance(key_prefix, str) else "/".join(key_prefix),
        rows_from_asset=bool(rows),
    )
    rows_key = None
    if rows:
        rows_key = dg.AssetKey.from_user_string(rows) if isinstance(rows, str) else dg.AssetKey.from_coercible(rows)
    return _definitions(resource, rows_key, in_own_project=True)


def _run_tags(tag: str | None) -> dict[str, str]:
    if tag == FORECAST_TAG:  # It has a deadline, so it leaves the queue first.
        return {tag: "true", "dagster/priority": "1"}
    return {tag: "true"} if tag else {}


def _definitions(resource: StudyResource, rows: dg.AssetKey | None, in_own_project: bool) -> dg.Definitions:
    names = resource.names
    jobs = {
        name: dg.define_asset_job(
            names.of(name),
            [names.key(each.name) for each in ASSETS.values() if each.group in parts or each.name in parts],
            description=text,
            run_tags=_run_tags(tag),
        )
        for name, (parts, tag, text) in JOBS.items()
    }
    sensors, schedule = automation(resource, jobs)
    return dg.Definitions(
        assets=asset_definitions(names, model_partitions(resource), rows),
        jobs=[*jobs.values(), update_job(names, in_own_project)],
        sensors=sensors,
        schedules=[schedule],
        resources={names.of(STUDY): resource, names.of("study_io"): io_manager_for(names.of(STUDY))},
    )


def standalone_defs(on_workers: bool = False) -> dg.Definitions:
    # A process for each step would spend longer on imports than on the step.
    executor = celery_executor() if on_workers else dg.in_process_executor
    return dg.Definitions.merge(
        _definitions(StudyResource(), None, in_own_project=False), dg.Definitions(executor=executor)
    )


@cache
def standalone_repository(on_workers: bool) -> dg.RepositoryDefinition:
    """Return the standalone definitions, built once in each process."""
    return standalone_defs(on_workers).get_repository_def()


def standalone_job(name: str, on_workers: bool) -> dg.JobDefinition:
    """Return the job with this name. Dagster calls this to rebuild a run's job, here or on a worker."""
    return standalone_repository(on_workers).get_job(name)
