"""Damaged files, stops and races cost no reply and no result."""

import errno
import json
import os
import signal
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from recall_pipeline import store
from recall_pipeline.cli.main import main
from recall_pipeline_tests.support.common import (
    BIN,
    CUTOFF,
    command,
    hosted_study,
    listed,
    running,
    skilled,
    wait_until,
)
from recall_pipeline_tests.support.stand_in import Pretender, StandIn
from recall_pipeline_tests.support.studies import made_up_rows, write_study

ROWS = made_up_rows(170)


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def derived(out):
    files = [
        path
        for path in out.rglob("*")
        if path.is_file() and path.relative_to(out).parts[0] not in ("cache", ".dagster")
    ]
    return {path: path.read_bytes() for path in files}


@pytest.mark.slow
def test_damaged_files_and_a_broken_history_are_rebuilt_with_no_call(tmp_path, server, capsys):
    hosted_study(tmp_path, server, ROWS)
    assert main(["run"]) == 0
    whole = derived(tmp_path / "out")
    server.seen.clear()
    for first in range(3):
        for number, path in enumerate(sorted(whole)[first::3]):
            path.unlink() if number % 3 == 0 else path.write_bytes(
                whole[path][: len(whole[path]) // 2 * (number % 3 - 1)]
            )
        database = ["history/runs.db", "history/runs/index.db", "schedules/schedules.db"][first]
        (tmp_path / "out" / ".dagster" / database).write_bytes(b"rubbish" * 1000)
        assert main(["run"]) == 0
        assert "history was broken" in capsys.readouterr().err
        assert [path for path in whole if path.read_bytes() != whole[path]] == []
    assert not server.seen


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.slow
def test_a_stop_during_the_very_first_start_leaves_a_folder_that_works(tmp_path, server, stop):
    hosted_study(tmp_path, server, ROWS)
    with running([BIN / "recall-pipeline", "run"], tmp_path / "log") as process:
        wait_until(lambda: list((tmp_path / "out").glob(".dagster*/history/*")))
        process.send_signal(stop)
        assert process.wait(60) in (130, -signal.SIGKILL)
    assert "Traceback" not in (tmp_path / "log").read_text()
    assert main(["run"]) == 0


@pytest.mark.parametrize("opening", ["Case", ""], ids=["a row", "the probe"])
@pytest.mark.slow
def test_ctrl_c_ends_a_long_wait_that_says_what_it_is_for(tmp_path, server, opening):
    hosted_study(tmp_path, server, ROWS)
    server.fault = lambda seen: (429, "", {"Retry-After": "590"}) if seen.prompt.startswith(opening) else None
    with running([BIN / "recall-pipeline", "run"], tmp_path / "log") as process:
        wait_until(lambda: "aiting" in (tmp_path / "log").read_text())
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    assert "Traceback" not in (tmp_path / "log").read_text()


@pytest.mark.slow
def test_each_of_two_studies_in_one_folder_gets_its_own_result(tmp_path, server):
    server.models = {"good": skilled(ROWS, 1), "poor": Pretender()}
    studies = [hosted_study(tmp_path / name, server, ROWS, models=listed(**{name: CUTOFF})) for name in server.models]

    def run(study, code):
        arguments = ["run", study, "--json", "--fail-on", "not-better-than-baseline"]
        return json.loads(command("recall-pipeline", *arguments, code=code).stdout)["models"][0]["model"]

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(run, studies, (0, 3))) == ["good", "poor"]


@pytest.mark.slow
def test_an_error_keeps_its_message_and_exit_code_through_another_process(tmp_path, server):
    with StandIn({"n": Pretender()}) as other:
        models = [{"id": name, "provider": name, "cutoff": CUTOFF} for name in "mn"]
        providers = {name: each.provider(requests_per_minute=6000) for name, each in (("m", server), ("n", other))}
        write_study(tmp_path, ROWS, models=models, providers=providers)
        assert main(["check", "--model", "n"]) == 0
        (cache,) = (tmp_path / "out" / "cache" / "replies").glob("*.sqlite")
        with running([BIN / "recall-pipeline", "run"], tmp_path / "log") as process:
            wait_until((tmp_path / "out" / ".dagster").exists)  # It is past its probes.
            with closing(sqlite3.connect(cache)) as database:
                database.execute("PRAGMA user_version = 99")
            assert process.wait(200) == 2
    log = (tmp_path / "log").read_text()
    assert "n (failed): " in log
    assert "from a later release. Upgrade recall-pipeline." in log


def test_a_full_disk_is_one_clear_line(tmp_path, server, monkeypatch, capsys):
    def full(_):
        if len(server.seen) > 100:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    hosted_study(tmp_path, server, ROWS)
    with monkeypatch.context() as patch:
        patch.setattr(store.os, "fsync", full)
        assert main(["run"]) == 2
    assert capsys.readouterr().err.splitlines()[-1].startswith("error: The disk is full.")
    assert main(["run"]) == 0
    assert len(server.seen) == 4 + 170
