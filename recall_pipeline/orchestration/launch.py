"""Run a study's models through the assets: a Dagster run for the inputs, one for each model, and one to rank."""

import logging
import multiprocessing
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import dataclass
from importlib import import_module
from multiprocessing.connection import Connection
from typing import Any

import dagster as dg
import msgspec
from dagster._core.execution.api import execute_run_iterator
from dagster._core.remote_origin import RegisteredCodeLocationOrigin, RemoteJobOrigin, RemoteRepositoryOrigin
from threadpoolctl import threadpool_limits

from recall_pipeline.errors import ModelError
from recall_pipeline.exits import error_for
from recall_pipeline.locations import celery_broker
from recall_pipeline.orchestration import cluster
from recall_pipeline.orchestration.instance import RUNS_ON_A_CLUSTER, with_working_history
from recall_pipeline.orchestration.problems import problem_in
from recall_pipeline.orchestration.resources import BUDGET_TAG, Names, StudyResource
from recall_pipeline.pipeline import failures
from recall_pipeline.pipeline.asset import AssetContext, Snapshot
from recall_pipeline.pipeline.failures import Problem
from recall_pipeline.pipeline.graph import model_evaluation
from recall_pipeline.pipeline.workload import Workload
from recall_pipeline.study.load import Overrides

log = logging.getLogger(__name__)

# The UI can re-execute only a run that says which code location it belongs to. Dagster's public `execute_job` and
# `execute_in_process` can't say so, which is why runs are created and executed here through private names.
_REPOSITORY = RemoteRepositoryOrigin(RegisteredCodeLocationOrigin("recall_pipeline.definitions"), "__repository__")
# What a model's steps import on first use. A process that waits for the inputs has time for that.
_SLOW_IMPORTS = ("sklearn.linear_model", "recall_pipeline.report.charts.drawing")


class Launcher(ABC):
    """Starts the Dagster runs of one update of a study."""

    @abstractmethod
    def run(self, instance: dg.DagsterInstance, name: str, model_id: str | None = None) -> Problem | None:
        """Run the job with this name, and return why it failed, or None if it succeeded."""

    def require(self, instance: dg.DagsterInstance, name: str) -> None:
        """Run the job with this name, and raise its error if it fails."""
        if problem := self.run(instance, name):
            raise error_for(problem.exit_code, problem.message)

    def load(self) -> None:  # noqa: B027
        """Build the jobs ahead of the first run, if that takes time."""


@dataclass(frozen=True)
class StandaloneLauncher(Launcher):
    """Runs our own code location's jobs, in any process. `resource` is the configuration of its StudyResource."""

    resource: dict[str, str]
    budget_id: str
    on_workers: bool

    def _job(self, name: str) -> Any:
        arguments = {"name": name, "on_workers": self.on_workers}
        return dg.build_reconstructable_job("recall_pipeline.orchestration.defs", "standalone_job", None, arguments)

    def load(self) -> None:
        self._job("score_model").get_definition()

    def run(self, instance: dg.DagsterInstance, name: str, model_id: str | None = None) -> Problem | None:
        config = {
            "resources": {"study": {"config": self.resource}},
            "loggers": {"console": {"config": {"log_level": "CRITICAL"}}},
        }
        job = self._job(name)
        tags = {BUDGET_TAG: self.budget_id}
        if model_id:
            tags["dagster/partition"] = model_id
        run = instance.create_run_for_job(
            job.get_definition(),
            run_config=config,
            tags=tags,
            remote_job_origin=RemoteJobOrigin(_REPOSITORY, name),
            job_code_origin=job.get_python_origin() if self.on_workers else None,
        )
        problem = problem_in(list(execute_run_iterator(job, run, instance)))
        if model_id:
            log.info("%s: %s", model_id, "failed" if problem else "done")
        return problem


@dataclass(frozen=True)
class ProjectLauncher(Launcher):
    """Runs the jobs of a user's own project, in this process. Only they can load rows from one of its assets."""

    repository: dg.RepositoryDefinition
    names: Names
    budget_id: str

    def run(self, instance: dg.DagsterInstance, name: str, model_id: str | None = None) -> Problem | None:
        outcome = self.repository.get_job(self.names.of(name)).execute_in_process(
            instance=instance, partition_key=model_id, raise_on_error=False, tags={BUDGET_TAG: self.budget_id}
        )
        return problem_in(outcome.all_events)


def _sharing_the_cores() -> AbstractContextManager[Any]:
    """Keep NumPy's linear algebra to one thread. More would wait for cores that the other processes are using."""
    return threadpool_limits(1, "blas")


def _run_queue_in_child(
    launcher: Launcher, instance_ref: Any, queue: list[str], set_up_process: Callable[[], None], parent: Connection
) -> None:
    """Wait until the parent has made the shared inputs, run each model, and send back the problems."""

    def end_with_parent() -> None:
        # An orphan would go on spending.
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()
    set_up_process()
    with suppress(KeyboardInterrupt, EOFError):
        launcher.load()
        for name in _SLOW_IMPORTS:
            import_module(name)
        parent.recv_bytes()  # The inputs are ready.
        with dg.DagsterInstance.from_ref(instance_ref) as instance, _sharing_the_cores():
            problems = {model_id: launcher.run(instance, "score_model", model_id) for model_id in queue}
        parent.send_bytes(msgspec.json.encode(problems))


def _run_queues(
    launcher: Launcher, instance: dg.DagsterInstance, queues: list[list[str]], set_up_process: Callable[[], None] | None
) -> dict[str, Problem | None]:
    """Make the shared inputs while the child processes start, and then run every queue. The first runs here."""
    # Processes, because a Dagster run takes over signals and logging, and two in one process can deadlock.
    spawn = multiprocessing.get_context("spawn")
    with ExitStack() as stack:
        children = []
        for queue in queues[1:]:
            ours, theirs = spawn.Pipe()
            arguments = (launcher, instance.get_ref(), queue, set_up_process, theirs)
            spawn.Process(target=_run_queue_in_child, args=arguments, daemon=True).start()
            theirs.close()
            children.append(stack.enter_context(ours))
        launcher.require(instance, "read_inputs")
        if children:
            stack.enter_context(_sharing_the_cores())
        for child in children:
            with suppress(ConnectionError):
                child.send_bytes(b"go")
        problems = {
            model_id: launcher.run(instance, "score_model", model_id) for queue in queues[:1] for model_id in queue
        }
        for child in children:
            with suppress(EOFError, ConnectionError):
                problems |= msgspec.json.decode(child.recv_bytes(), type=dict[str, Problem | None])
    return problems


def _problems_of(
    context: AssetContext, model_ids: Sequence[str], of_runs: Mapping[str, Problem | None]
) -> dict[str, Problem]:
    """Return why each model's run failed or left no result, and store a failure for any that recorded none."""
    snapshot = Snapshot(context)
    problems = {}
    for model_id in model_ids:
        problem = of_runs.get(model_id)
        if not snapshot.current(model_evaluation, model_id):
            model_context = context.for_model(model_id)
            failure = failures.failure_of(model_context)
            if failure and failures.is_abandoned(model_context):
                problem = Problem(failure.message, failure.exit_code)  # Its run did not fail.
            elif problem is None:
                problem = Problem("Its run was stopped, or the study changed under it. Run again.", 1)
            if failure is None:
                failures.record(model_context, ModelError(), problem.message)
        if problem:
            problems[model_id] = problem
    return problems


def launch(
    launcher: Launcher,
    instance: dg.DagsterInstance,
    context: AssetContext,
    queues: list[list[str]],
    set_up_process: Callable[[], None] | None = None,
) -> dict[str, Problem]:
    """Run the inputs, each queue of models and the ranking. Return why each model failed, of those that did."""
    of_runs = _run_queues(launcher, instance, queues, set_up_process)
    problems = _problems_of(context, [model_id for queue in queues for model_id in queue], of_runs)
    launcher.require(instance, "rank_models")
    return problems


def launch_standalone(
    context: AssetContext,
    workload: Workload,
    overrides: Overrides,
    set_up_process: Callable[[], None] | None,
    instance: dg.DagsterInstance | None = None,
) -> dict[str, Problem]:
    """Launch a workload in our own code location, with providers side by side or on workers.

    Without `set_up_process`, which another process would need, all is done in this one. Without `instance`,
    the runs go to the output folder's own history.
    """
    on_workers = celery_broker() is not None and not context.store.is_trial and not overrides.given
    if on_workers:
        app = cluster.celery_app()
        cluster.require_workers(app)
        cluster.Watchdog(app).start()
    resource: dict[str, Any] = {
        "study": str(context.study.path.absolute()),
        "out": str(context.store.cache.parent),
        "overrides": msgspec.json.encode(overrides).decode(),
    }
    if set_up_process is None:
        queues = [workload.model_ids]
    elif on_workers:
        queues = workload.equal_queues(RUNS_ON_A_CLUSTER)
    else:
        queues = workload.queues_on_one_machine(context.study)

    def run_all(instance: dg.DagsterInstance) -> dict[str, Problem]:
        StudyResource(**resource).observe(instance, context)
        launcher = StandaloneLauncher(resource, context.budget_id, on_workers)
        return launch(launcher, instance, context, queues, set_up_process)

    if instance:
        return run_all(instance)
    return with_working_history(context.store, lambda home, own: run_all(own))
