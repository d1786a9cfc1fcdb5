"""Run a study through Dagster, from the command line or from Python."""

from collections.abc import Callable, Sequence
from pathlib import Path

from recall_pipeline.pipeline.asset import AssetContext
from recall_pipeline.pipeline.failures import Problem
from recall_pipeline.pipeline.running import bring_up_to_date
from recall_pipeline.pipeline.workload import Workload
from recall_pipeline.results.types import Result
from recall_pipeline.rows.imported.predictions import AnswerFile
from recall_pipeline.study.load import Overrides


def run_study(
    context: AssetContext,
    overrides: Overrides,
    model_ids: Sequence[str],
    set_up_process: Callable[[], None] | None = None,
    files: dict[Path, AnswerFile] | None = None,
) -> tuple[Result, int]:
    """Run what is outdated, in the output folder's own history. Return the result and the exit code."""

    def launch(context: AssetContext, workload: Workload) -> dict[str, Problem]:
        # Dagster takes seconds to import, and an unchanged study doesn't need it.
        from recall_pipeline.orchestration.launch import launch_standalone

        return launch_standalone(context, workload, overrides, set_up_process)

    return bring_up_to_date(context, model_ids, launch, files)
