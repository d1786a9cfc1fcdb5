import datetime as dt

import pytest

from recall_pipeline.cli.main import main
from recall_pipeline.rows.inputs import read_inputs
from recall_pipeline.store import Store
from recall_pipeline.study.cutoffs import known_cutoff, registry
from recall_pipeline.study.discovered import Discoveries
from recall_pipeline.study.entries import Watch
from recall_pipeline.study.load import Overrides, load_study
from recall_pipeline.study.validators import last_day
from recall_pipeline_tests.support.common import CUTOFF, hosted_study, loaded
from recall_pipeline_tests.support.studies import made_up_rows, write_study

GPT2 = {"id": "openai-community/gpt2"}
KEY = "sk-AbCdEfGhIjKlMnOpQrStUvWxYz012345"
LAB = {"base_url": "http://127.0.0.1:8000/v1"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"referance": "x"}, "unknown key `referance`. Did you mean `reference`?"),
        ({"models": [{"id": "mine"}]}, "model 'mine': no known cutoff"),
        ({"models": [{"id": "m", "provider": "nvidea", "cutoff": CUTOFF}]}, "unknown provider 'nvidea'"),
        ({"models": [{**GPT2, "cutoff": "31/12/2020"}]}, "`models[1].cutoff`"),
        ({"models": [GPT2, {"id": GPT2["id"].upper()}]}, "duplicate id"),
        ({"models": []}, "no model is listed"),
        ({"is_memorized": "old.jsonl"}, "come as a pair"),
        ({"is_memorized": "old.jsonl", "oos_control": "rows.jsonl"}, "old.jsonl: no such file"),
        ({"rank_by": "sharpe"}, "needs dated rows with a `return`"),
        ({"masked": {"alias": {}}}, "Did you mean `aliases`?"),
        ({"columns": {"date": "When"}}, "no column 'When'"),
    ],
)
def test_bad_input_exits_2_before_any_call(tmp_path, server, capsys, settings, message):
    study = hosted_study(tmp_path, server, made_up_rows(5), **settings)
    assert main(["run", str(study), "--out", str(tmp_path / "out")]) == 2
    error = capsys.readouterr().err
    assert message in error
    assert str(tmp_path) in error
    assert not server.seen
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "table",
    [
        {"api_key_env": KEY},
        {"api_key": KEY},
        {"base_url": f"http://u:{KEY}@127.0.0.1/v1"},
        {"extra_body": {"api_key": KEY}},
    ],
)
def test_a_pasted_key_is_refused_and_not_repeated(tmp_path, capsys, table):
    study = write_study(tmp_path, made_up_rows(5), models=[GPT2], providers={"lab": LAB | table})
    assert main(["check", str(study), "--out", str(tmp_path / "out")]) == 2
    assert KEY not in capsys.readouterr().err


def test_a_preset_at_another_address_does_not_use_its_key(tmp_path):
    study = write_study(tmp_path, made_up_rows(5), models=[GPT2], providers={"nvidia": LAB, "openai": {"max_calls": 9}})
    settings = loaded(study).settings
    assert (settings.provider("nvidia").api_key_env, settings.provider("openai").api_key_env) == (
        None,
        "OPENAI_API_KEY",
    )


def test_the_registry():
    assert last_day("2024-02") == dt.date(2024, 2, 29)
    assert known_cutoff("meta/llama-3.3-70b-instruct").day == dt.date(2023, 12, 31)
    assert known_cutoff("somebody/pythia-70m") is None  # A copy may have been trained on more.
    for entry in registry():
        assert entry["released_source"].startswith("https://")
        assert dt.date(2017, 1, 1) < last_day(entry.get("cutoff", entry["released"])) <= last_day(entry["released"])
        assert ("cutoff" in entry) == entry.get("source", "").startswith("https://")


def test_a_trial_keeps_both_sides_of_each_cutoff(tmp_path):
    models = [{"id": day, "cutoff": day} for day in ("2018-01-20", CUTOFF, "2023-09-01")]
    study = load_study(write_study(tmp_path, made_up_rows(300), models=models), Store.at(tmp_path), Overrides(limit=8))
    dates = read_inputs(study).rows["date"]
    assert [int((dates <= model["cutoff"]).sum()) for model in models] + [len(dates)] == [2, 4, 6, 8]


def test_discoveries_start_from_the_first_listing_and_are_rationed():
    known, today = Discoveries(), dt.date(2026, 1, 1)
    watches = [Watch(author="org", patterns=["org/*"], max_parameters=10)]
    known.observe(watches, {}, [], today)
    known.observe(watches, {"org/old": 1}, [], today)
    assert not known.models
    known.observe(watches, {"org/a": 1, "org/b": 1, "org/embed": 1, "org/huge": 11, "else/c": 1}, [], today)
    known.observe(watches, {"org/old": 1}, [], today)
    for day in (today, today, today + dt.timedelta(days=1)):
        known.admit(1, day)
    assert [(model.id, model.admitted.day) for model in known.models] == [("org/a", 1), ("org/b", 2)]
    assert known.passed_over.keys() == {"org/embed", "org/huge"}
