"""Steps on Celery workers, through Redis."""

import logging
import threading
import time
import warnings
from collections import Counter
from contextlib import suppress
from typing import Any

import dagster as dg

from recall_pipeline.errors import InputError, require_extra
from recall_pipeline.locations import celery_broker

log = logging.getLogger(__name__)
_POLL_SECONDS = 3
_POLLS_BEFORE_LOST = 5


def celery_executor() -> dg.ExecutorDefinition:
    require_extra("cluster", "dagster_celery", "dagster_postgres", "redis")
    from dagster_celery import celery_executor

    # dagster-celery registers its task anew for each step.
    warnings.filterwarnings("ignore", "Task name 'execute_plan' is already registered")
    # By the variable's name, so that no record holds the password.
    address = {"env": "RECALL_CELERY_BROKER"}
    return celery_executor.configured({"broker": address, "backend": address}, name="celery")


def celery_app() -> Any:
    require_extra("cluster", "dagster_celery", "dagster_postgres", "redis")
    if not (celery_broker() or "").startswith(("redis://", "rediss://")):
        raise InputError("Set RECALL_CELERY_BROKER to the address of Redis, such as redis://HOST:6379/0")
    from dagster_celery.app import app

    app.conf.update(
        broker_url=celery_broker(),
        result_backend=celery_broker(),
        task_track_started=True,
        # A step may take hours, so a busy worker must not hold on to the next one.
        worker_disable_prefetch=True,
        worker_prefetch_multiplier=1,
    )
    return app


def require_workers(app: Any) -> None:
    try:
        # A worker that is still starting never sees an earlier ping.
        answered = any(app.control.ping(timeout=seconds, limit=1) for seconds in (1, 2, 3, 6))
    except Exception as error:
        raise InputError(f"Redis does not answer ({type(error).__name__}). Check RECALL_CELERY_BROKER.") from None
    if not answered:
        raise InputError("No worker answers. Start one with `recall-pipeline worker`, or unset RECALL_CELERY_BROKER.")


class Watchdog:
    """Fails the step of a worker that died. Its run would otherwise wait for ever."""

    def __init__(self, app: Any) -> None:
        self._app = app
        self._ended: set[str] = set()
        self._unclaimed: Counter[str] = Counter()

    def start(self) -> None:
        threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self) -> None:
        while True:
            time.sleep(_POLL_SECONDS)
            with suppress(Exception):  # Redis may be away for a while.
                self._poll()

    def _poll(self) -> None:
        backend = self._app.backend
        active = {task["id"] for tasks in (self._app.control.inspect().active() or {}).values() for task in tasks}
        prefix = backend.task_keyprefix
        stored = {key.removeprefix(prefix).decode() for key in backend.client.scan_iter(prefix + b"*", 1000)}
        unclaimed = {task for task in stored - self._ended - active if backend.get_state(task) == "STARTED"}
        self._ended = stored - active - unclaimed
        self._unclaimed = Counter({task: self._unclaimed[task] + 1 for task in unclaimed})
        for task, polls in self._unclaimed.items():
            if polls >= _POLLS_BEFORE_LOST:
                log.warning("A worker stopped in the middle of a step.")
                backend.mark_as_failure(task, RuntimeError("Its worker stopped. Run again to resume."))


def serve(name: str, steps_at_once: int) -> None:
    app = celery_app()
    from celery.signals import worker_ready

    worker_ready.connect(lambda **_: Watchdog(app).start(), weak=False)
    app.worker_main(["worker", f"--concurrency={steps_at_once}", f"--hostname={name}@%h", "--loglevel=WARNING"])
