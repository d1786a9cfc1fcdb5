"""Where users are warned of leaky rows, before they pay for a forecast."""

import dagster as dg
import numpy as np
import pandas as pd
import pytest

from recall_pipeline import make_rows
from recall_pipeline.cli.main import main
from recall_pipeline.orchestration.defs import standalone_defs
from recall_pipeline_tests.support.common import hosted_study

WARNING = "leaky-rows: the prompts seem to know their own outcomes"
EVIDENCE = "hold their own outcome as a percentage"
PRICES = pd.DataFrame(
    {
        "date": pd.bdate_range("2020-01-01", periods=60).strftime("%Y-%m-%d"),
        "close": 100 * np.cumprod(1 + np.random.default_rng(0).normal(0, 0.02, 60)),
    }
)
MOVES = PRICES["close"].pct_change()
leaky_or_not = pytest.mark.parametrize("is_leaky", [True, False], ids=["leaky", "honest"])


def texts(is_leaky):
    """For each day, a text about the move up to its close, or about the next move, which is its outcome."""
    return MOVES.shift(-1 if is_leaky else 0).map("It moved {:+.2%}.".format, na_action="ignore")


def news(is_leaky):
    """A text with no time of day goes into the next day's prompt."""
    return PRICES[["date"]].assign(text=texts(is_leaky).shift(-1)).dropna()


def study(folder, server, is_leaky):
    rows = PRICES[["date"]].assign(prompt=texts(is_leaky), **{"return": MOVES.shift(-1)})
    return hosted_study(folder, server, rows.dropna().to_dict("records"))


def warns(printed):
    assert (WARNING in printed) == (EVIDENCE in printed)
    return WARNING in printed


@leaky_or_not
def test_rows_warns_and_still_writes_its_file(tmp_path, monkeypatch, capsys, is_leaky):
    monkeypatch.chdir(tmp_path)
    PRICES.to_csv("ACME.csv", index=False)
    news(is_leaky).to_csv("news.csv", index=False)
    assert main(["rows", "ACME.csv", "--texts", "news.csv", "--every", "day", "--history", "1", "--open"]) == 0
    assert warns(capsys.readouterr().out) == is_leaky
    assert (tmp_path / "rows.jsonl").exists()


@leaky_or_not
def test_make_rows_warns(caplog, is_leaky):
    make_rows(PRICES, news(is_leaky), subject="ACME", every="day", history=1)
    assert warns("\n".join(each.message for each in caplog.records if each.levelname == "WARNING")) == is_leaky


@leaky_or_not
def test_check_warns(tmp_path, server, capsys, is_leaky):
    assert main(["check", str(study(tmp_path, server, is_leaky)), "--out", str(tmp_path / "out")]) == 0
    assert warns(capsys.readouterr().out) == is_leaky


@pytest.mark.slow
def test_run_warns_before_its_first_request(tmp_path, server, capsys):
    printed = []

    def refuse(seen):
        printed.append(capsys.readouterr().err)
        return 401, "", {}

    server.fault = refuse
    main(["run", str(study(tmp_path, server, is_leaky=True)), "--out", str(tmp_path / "out")])
    assert warns(printed[0])


@leaky_or_not
def test_leaky_rows_fail_their_asset_check(tmp_path, monkeypatch, server, caplog, is_leaky):
    monkeypatch.chdir(tmp_path)
    study(tmp_path, server, is_leaky)
    run = standalone_defs().resolve_job_def("read_rows").execute_in_process()
    [check] = run.get_asset_check_evaluations()
    assert (check.check_name, check.passed) == ("no_hindsight", not is_leaky)
    assert warns(caplog.text) == (EVIDENCE in check.description) == is_leaky
    assert check.passed or check.severity == dg.AssetCheckSeverity.ERROR
