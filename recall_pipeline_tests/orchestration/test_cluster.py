"""Real Postgres, Redis and two Celery workers, on loopback."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import dagster as dg
import numpy as np
import pytest

from recall_pipeline_tests.support.common import (
    BIN,
    command,
    files_holding,
    free_port,
    hosted_study,
    program,
    running,
    wait_until,
)
from recall_pipeline_tests.support.stand_in import Pretender
from recall_pipeline_tests.support.studies import made_up_rows

ROWS = made_up_rows(170)
pytestmark = pytest.mark.slow
PASSWORD = "cluster-test-password"


@pytest.fixture
def cluster(tmp_path):
    """The variables that turn the cluster on."""
    initdb, postgres, ready, redis = map(program, ["initdb", "postgres", "pg_isready", "redis-server"])
    database, broker = free_port(), free_port()
    with ExitStack() as stack:
        data = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        owner = {"cwd": data}
        if os.geteuid() == 0:  # Postgres refuses to run as root.
            shutil.chown(data, "nobody")
            owner["user"] = "nobody"
        subprocess.run(
            [initdb, "-D", "db", "-U", "test", "-A", "trust", "-E", "UTF8"], check=True, capture_output=True, **owner
        )
        options = ["-D", "db", "-h", "127.0.0.1", "-p", database, "-k", data, "-F"]
        stack.enter_context(running([postgres, *options], tmp_path / "postgres.log", **owner))
        options = ["--bind", "127.0.0.1", "--port", broker, "--save", "", "--requirepass", PASSWORD]
        stack.enter_context(running([redis, *options], tmp_path / "redis.log", cwd=tmp_path))
        wait_until(lambda: subprocess.run([ready, "-q", "-h", "127.0.0.1", "-p", str(database)]).returncode == 0)
        wait_until(lambda: socket.create_connection(("127.0.0.1", broker)).close() or True)
        yield {
            "RECALL_POSTGRES_URL": f"postgresql+psycopg2://test:{PASSWORD}@127.0.0.1:{database}/postgres",
            "RECALL_CELERY_BROKER": f"redis://:{PASSWORD}@127.0.0.1:{broker}/0",
        }


def start_workers(stack, folder, cluster):
    """Each has a cache folder of its own, as if on another machine."""
    workers = {}
    for name in ("first", "second"):
        variables = os.environ | cluster | {"XDG_CACHE_HOME": str(folder / name)}
        arguments = [BIN / "recall-pipeline", "worker", "--name", name]
        workers[name] = stack.enter_context(running(arguments, folder / f"{name}.log", env=variables))
    wait_until(lambda: all("[queues]" in (folder / f"{name}.log").read_text() for name in workers))
    return workers


def scoring_workers(folder):
    with dg.DagsterInstance.from_config(str(folder / "out" / ".dagster")) as instance:
        events = [
            e for run in instance.get_runs() for e in instance.all_logs(run.run_id, dg.DagsterEventType.ENGINE_EVENT)
        ]
    found = [
        e.dagster_event.engine_event_data.metadata.get("Celery worker") for e in events if e.step_key == "model_answers"
    ]
    return [name.value.split("@")[0] for name in found if name]


def test_two_workers_match_one_process_and_a_killed_one_loses_no_reply(tmp_path, server, cluster, monkeypatch):
    server.models = {name: Pretender() for name in "abc"}
    hosted_study(tmp_path, server, ROWS, {"requests_per_minute": 1200, "max_concurrency": 4})
    assert "No worker answers" in command("recall-pipeline", "run", cwd=tmp_path, code=2, **cluster).stderr
    monkeypatch.setenv("RECALL_POSTGRES_URL", cluster["RECALL_POSTGRES_URL"])
    server.seen.clear()
    with ExitStack() as stack:
        workers = start_workers(stack, tmp_path, cluster)
        run = stack.enter_context(
            running([BIN / "recall-pipeline", "run"], tmp_path / "run.log", cwd=tmp_path, env=os.environ | cluster)
        )
        wait_until(lambda: len({seen.body["model"] for seen in server.seen}) >= 2)
        wait_until(lambda: len(server.seen) >= 150)
        assert set(scoring_workers(tmp_path)) == set(workers)
        os.killpg(workers["second"].pid, signal.SIGKILL)
        assert run.wait(300) == 1, (tmp_path / "run.log").read_text()
        command("recall-pipeline", "run", cwd=tmp_path, **cluster)
    assert 3 * 170 <= len(server.seen) <= 3 * 170 + 4
    times = np.sort([seen.time for seen in server.seen])
    assert (np.searchsorted(times, times + 5) - np.arange(len(times))).max() <= 5 * 20 + 4
    assert not files_holding(tmp_path / "out", PASSWORD)

    command("recall-pipeline", "run", "--out", "alone", cwd=tmp_path)
    assert (tmp_path / "out" / "summary.csv").read_text() == (tmp_path / "alone" / "summary.csv").read_text()
