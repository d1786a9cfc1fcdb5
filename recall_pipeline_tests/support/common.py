"""What several test files share."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pandas as pd
import pytest

from recall_pipeline.cli.main import main
from recall_pipeline.results.types import Result
from recall_pipeline.store import Store, read_json
from recall_pipeline.study.load import load_study
from recall_pipeline_tests.support.stand_in import Pretender, coin
from recall_pipeline_tests.support.studies import write_study

ROOT = Path(__file__).parents[2]
DATA = Path(__file__).parents[1] / "data"
BIN = Path(sys.executable).parent
TINY = "EleutherAI/pythia-14m"
# Made-up rows are weekly from 2018-01-05, so this exposes the first 104.
CUTOFF = "2019-12-31"
CHROMIUM_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


def command(*arguments, code=0, cwd=None, **variables):
    done = subprocess.run(
        [BIN / arguments[0], *map(str, arguments[1:])],
        cwd=cwd,
        env=os.environ | {name: str(value) for name, value in variables.items()},
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == code, done.stdout + done.stderr
    return done


def hosted_study(folder, server, rows, provider=None, **settings):
    """A study of all of a stand-in's models."""
    settings.setdefault("models", [{"id": name, "provider": "lab", "cutoff": CUTOFF} for name in server.models])
    settings.setdefault("recall", {"max_rows": 0})
    return write_study(folder, rows, providers={"lab": server.provider(**provider or {})}, **settings)


def loaded(study):
    return load_study(study, Store.at(study.parent / "out"))


def listed(**cutoffs):
    return [{"id": name, "provider": "lab", "cutoff": cutoff} for name, cutoff in cutoffs.items()]


def stored_result(out):
    result = read_json(out / "result.json", Result)
    return result, {model.model: model for model in result.models}


def results_of(study, *options, code=0):
    """Run a study as the command does, through Dagster."""
    assert main(["run", str(study), "--out", str(study.parent / "out"), *options]) == code
    return stored_result(study.parent / "out")


def records_of(folder, model_id):
    return pd.read_parquet(folder / "out" / "records.parquet", filters=[("model", "=", model_id)])


def skilled(rows, share, name="skilled"):
    """Right on a share of the rows of every period, and a coin on the others."""
    known = {row["prompt"]: row["target_direction"] for n, row in enumerate(rows) if n * 37 % 100 < 100 * share}
    return Pretender(lambda prompt: known.get(prompt) or coin(name, prompt))


def cheat(rows, until=CUTOFF, every=2):
    known = {row["prompt"]: row["target_direction"] for row in rows[::every] if row["date"] <= until}
    return Pretender(lambda prompt: known.get(prompt) or coin("cheat", prompt), known.__contains__, echo="B")


def absent(what):
    """Skip, except where .ci/run has promised every server."""
    (pytest.fail if os.environ.get("TESTS_NEED_SERVERS") else pytest.skip)(f"{what} is absent; .ci/run installs it")


def program(name):
    return shutil.which(name) or absent(name)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(OSError):
            if found := condition():
                return found
        time.sleep(0.1)
    raise AssertionError(f"still not true after {seconds} s")


@contextmanager
def running(arguments, log, **options):
    """A process, which is killed on leaving together with its children."""
    with log.open("w") as file:
        process = subprocess.Popen(
            list(map(str, arguments)), stdout=file, stderr=subprocess.STDOUT, start_new_session=True, **options
        )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, signal.SIGTERM)
            process.wait(20)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def files_holding(folder, secret):
    return [path for path in folder.rglob("*") if path.is_file() and secret.encode() in path.read_bytes()]
