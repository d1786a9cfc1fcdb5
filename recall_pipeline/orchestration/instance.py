"""The Dagster instance that `run` and `ui` share."""

import errno
import json
import logging
import os
import shutil
import sqlite3
import tempfile
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, TypeVar

from filelock import Timeout

from recall_pipeline.errors import InputError, ModelError
from recall_pipeline.locations import celery_broker
from recall_pipeline.store import Store, write_text

log = logging.getLogger(__name__)
T = TypeVar("T")

_LEAST_FREE_BYTES = 2**18
SETTINGS = """\
telemetry:
  enabled: false
# Progress lines go to each run's event log.
python_logs:
  managed_python_loggers: [recall_pipeline]
  python_log_level: INFO
"""
SCORING_TAG, FORECAST_TAG = "recall/scoring", "recall/forecast"
_OWN_SETTINGS = """\
compute_logs:
  module: dagster.core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager
nux:
  enabled: false
run_queue:
  dequeue_interval_seconds: 1
# Only the models' runs are limited, so that they can't keep update_study or the ranking waiting.
# Forecasts have their own limit, since a run that scores a model may wait hours for a batch.
concurrency:
  runs:
    max_concurrent_runs: -1
    tag_concurrency_limits:
      - key: recall/scoring
        limit: {runs}
      - key: dagster/backfill
        limit: {runs}
      - key: recall/forecast
        limit: {runs}
"""
_SQLITE = """\
event_log_storage:
  module: recall_pipeline.orchestration.event_log
  class: KeptOpen
  config:
    base_dir: {folder}
"""
_POSTGRES = """\
storage:
  postgres:
    postgres_url:
      env: RECALL_POSTGRES_URL
"""
RUNS_ON_ONE_MACHINE = 3
RUNS_ON_A_CLUSTER = 8


def dagster_home(store: Store) -> Path:
    """Return the user's own DAGSTER_HOME, or else a folder among the outputs. A trial's runs are kept apart."""
    own = os.environ.get("DAGSTER_HOME")
    if own and not store.is_trial:
        if not Path(own).is_dir():
            raise InputError(f"DAGSTER_HOME is {own}, which is not a folder. Create it, or unset the variable.")
        return Path(own).resolve()
    home = store.dagster_home
    settings = _sqlite_settings(home)
    with store.lock("history"):
        if celery_broker() and not store.is_trial:
            if not os.environ.get("RECALL_POSTGRES_URL", "").startswith("postgresql+psycopg2://"):
                raise InputError(
                    "Workers need a database. Set RECALL_POSTGRES_URL=postgresql+psycopg2://USER@HOST/NAME"
                )
            settings = SETTINGS + _OWN_SETTINGS.format(runs=RUNS_ON_A_CLUSTER) + _POSTGRES
        elif not home.exists():
            _create(home)
        write_text(
            home / "dagster.yaml",
            f"# Written anew by each run. For settings of your own, set DAGSTER_HOME.\n{settings}",
        )
    return home


def _sqlite_settings(home: Path) -> str:
    folder = json.dumps(str(home / "history" / "runs"), ensure_ascii=False)
    return SETTINGS + _OWN_SETTINGS.format(runs=RUNS_ON_ONE_MACHINE) + _SQLITE.format(folder=folder)


def _open_every_database(instance: Any) -> None:
    instance.get_runs(limit=1)
    instance.all_asset_keys()
    instance.all_instigator_state()


def _create(home: Path) -> None:
    """Create a home under another name and then rename it, since Dagster can't open a half-made database."""
    import dagster as dg

    scratch = home.with_name(f"{home.name}.new")
    shutil.rmtree(scratch, ignore_errors=True)
    write_text(scratch / "dagster.yaml", _sqlite_settings(scratch))
    with dg.DagsterInstance.from_config(str(scratch)) as instance:
        _open_every_database(instance)
    scratch.rename(home)


def _passes_integrity_check(home: Path) -> bool:
    try:
        for path in filter(Path.exists, (home / "history" / "runs.db", home / "history" / "runs" / "index.db")):
            with closing(sqlite3.connect(path, timeout=60)) as database:
                if database.execute("PRAGMA quick_check").fetchone() != ("ok",):
                    return False
    except sqlite3.DatabaseError:
        return False
    return True


def with_working_history(store: Store, work: Callable[[Path, Any], T]) -> T:
    """Call `work` with the home and its instance. A broken history is set aside, as no result depends on it."""
    import dagster as dg
    from alembic.util import CommandError
    from sqlalchemy.exc import DatabaseError

    opened: list[Path] = []

    def attempt(home: Path) -> T:
        with dg.DagsterInstance.from_config(str(home)) as instance:
            _open_every_database(instance)
            opened.append(home)
            return work(home, instance)

    home = store.dagster_home
    try:
        home = dagster_home(store)
        return attempt(home)
    except (DatabaseError, sqlite3.DatabaseError, CommandError, dg.DagsterError) as error:
        reason = str(getattr(error, "orig", error)).strip().partition("\n")[0]
        if "disk is full" in reason or shutil.disk_usage(store.root).free < _LEAST_FREE_BYTES:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(store.root)) from None
        if celery_broker() and not store.is_trial:
            raise InputError(
                f"Dagster's database does not work ({type(error).__name__}). Check RECALL_POSTGRES_URL."
            ) from None
        if opened and _passes_integrity_check(home):
            raise ModelError(f"Dagster stopped the run ({reason}). Run again; the replies so far are kept.") from None
    if home != store.dagster_home:
        log.warning("Dagster's history in %s is broken (%s), so this run is not recorded there.", home, reason)
        with tempfile.TemporaryDirectory() as scratch:
            write_text(Path(scratch) / "dagster.yaml", _sqlite_settings(Path(scratch)))
            return attempt(Path(scratch))
    aside = home.with_name(f"{home.name}.broken")
    shutil.rmtree(aside, ignore_errors=True)
    home.rename(aside)
    log.warning("Dagster's history was broken (%s). It is now in %s, and no result is lost.", reason, aside)
    return attempt(dagster_home(store))


def end_abandoned_runs(store: Store, home: Path, instance: Any) -> None:
    """Cancel the runs whose process was killed, which would otherwise keep their places in the queue."""
    import dagster as dg

    if home != store.dagster_home or celery_broker():
        return  # Other processes may be using that history.
    in_progress = [dg.DagsterRunStatus.STARTING, dg.DagsterRunStatus.STARTED, dg.DagsterRunStatus.CANCELING]
    with suppress(Timeout), store.command_lock().acquire(blocking=False):
        for run in instance.get_runs(dg.RunsFilter(statuses=in_progress)):
            instance.report_run_canceled(run, "Its process has ended. Launch update_study to resume.")
