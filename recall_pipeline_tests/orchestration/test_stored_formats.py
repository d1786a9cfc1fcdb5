"""Each data/format-N is a study with the output folder that that format wrote for it. Never write one again."""

import json
import shutil
import socket
from dataclasses import replace

import dagster as dg
import pandas as pd
import pytest

from recall_pipeline import Guard, open_model
from recall_pipeline.backends.protocol import Ask, Prediction, Tokens
from recall_pipeline.cli.main import main
from recall_pipeline.forward.live_rows import LiveCounts
from recall_pipeline.store import FORMAT_VERSION
from recall_pipeline_tests.support.common import DATA, hosted_study, results_of
from recall_pipeline_tests.support.stand_in import Pretender, coin
from recall_pipeline_tests.support.studies import made_up_rows


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def stored(tmp_path, monkeypatch, request):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("a stored reply was asked for again"))
    folder = shutil.copytree(DATA / f"format-{request.param}", tmp_path / "study")
    return (folder / "stored").rename(folder / "out")


def first_score(out):
    first = json.loads((out.parent / "rows.jsonl").read_text().splitlines()[0])
    return Guard.load(out, "m").score(first["prompt"])[0].p_memorized


def test_a_stored_baseline_and_calibrator_open_before_any_run(stored):
    assert first_score(stored) == pytest.approx(0.9936933)


@pytest.mark.parametrize("stored", [1, 2], indirect=True)
def test_a_stored_calibrator_gets_its_features_without_the_bound_that_came_later(stored, monkeypatch):
    guard, seen = Guard.load(stored, "m"), []
    sure_and_wrong = Tokens.of_pieces(["a"], [-20.0], [[0.0, -29.0]])
    monkeypatch.setattr(guard.model, "fetch", lambda asks: None)
    monkeypatch.setattr(guard.model, "read", lambda ask: iter([Prediction(content="a", tokens=sure_and_wrong)]))
    monkeypatch.setattr(
        "recall_pipeline.api.guard.z_scores", lambda features, _: seen.append(features[0, 2]) or features
    )
    guard.score("a")
    replace(guard, stored=replace(guard.stored, min_k_pp_floor=-30.0)).score("a")
    assert seen[0] < -100_000 < seen[1] == -30


def test_a_run_repeats_no_call_and_gives_the_same_records(stored):
    columns = ["row_id", "direction", "raw_confidence", "loss", "min_k_pp", "z_zlib_ratio", "p_memorized"]
    before = pd.read_parquet(stored / "models" / "m" / "records.parquet", columns=columns)
    results_of(stored.parent / "study.toml")
    pd.testing.assert_frame_equal(
        pd.read_parquet(stored / "records.parquet", columns=columns), before, check_dtype=False
    )
    assert first_score(stored) == pytest.approx(0.9936933)


@pytest.mark.parametrize("stored", range(3, FORMAT_VERSION + 1), indirect=True)
def test_a_stored_ledger_keeps_its_seal_and_its_live_answers(stored):
    seal = "29e1258f911dc7e46b03e906bcd3c209cfd1c9ad99b61261204dd8b339ed36b2"
    assert main(["verify", "--out", str(stored), "--seal", seal]) == 0
    (stored / "result.json").unlink()
    live = results_of(stored.parent / "study.toml")[1]["m"].live
    assert (live.rows, replace(live.counts, open=0)) == (2, LiveCounts(late=1))


def test_a_verdict_does_not_depend_on_what_the_folder_once_held(tmp_path, server):
    """The model recalls how far each price moved. Format 1 asked only which way, and got no answer to that."""
    rows = made_up_rows(170)
    for number, row in enumerate(rows):
        row["return"] = row["target_direction"] * (1 + number * 37 % 50) / 1000
    questions = pd.Series([f"In the period after {row['date']}, S0 went" for row in rows])
    sizes = {question: f"{100 * row['return']:+.1f}%" for question, row in zip(questions, rows, strict=True)}
    as_format_1_chose = questions[pd.util.hash_pandas_object(questions, index=False).nsmallest(80).index].tolist()
    server.models["m"] = Pretender(lambda prompt: 0 if prompt in sizes else coin("m", prompt))
    backend = open_model("m", "lab", cache=tmp_path / "old" / "out" / "cache", **server.provider())
    backend.fetch([Ask(as_format_1_chose, tokens=False)])

    server.models["m"] = Pretender(lambda prompt: sizes.get(prompt) or coin("m", prompt))
    old, fresh = (
        results_of(hosted_study(tmp_path / name, server, rows, recall={"max_rows": 80}))[1]["m"]
        for name in ("old", "fresh")
    )
    assert "contaminated" in fresh.warnings
    assert old == fresh


def test_a_later_format_is_refused_and_left_alone(stored, capsys):
    later = json.dumps({"format_version": FORMAT_VERSION + 1})
    (stored / "result.json").write_text(later)
    assert main(["run", str(stored.parent / "study.toml"), "--out", str(stored)]) == 2
    assert "Upgrade recall-pipeline" in capsys.readouterr().err
    assert (stored / "result.json").read_text() == later


def test_the_event_log_that_a_released_dagster_yaml_names_still_opens(tmp_path):
    (tmp_path / "dagster.yaml").write_text(
        "event_log_storage:\n  module: recall_pipeline.orchestration.event_log\n  class: KeptOpen\n"
        f"  config:\n    base_dir: {tmp_path / 'runs'}\n"
    )
    with dg.DagsterInstance.from_config(str(tmp_path)) as instance:
        instance.report_runless_asset_event(dg.AssetMaterialization("top3"))
        assert instance.all_asset_keys() == [dg.AssetKey("top3")]
