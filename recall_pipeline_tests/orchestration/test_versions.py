"""An upgrade makes every result again, and by itself asks and plants nothing again."""

import json
import shutil

import pandas as pd
import pytest

from recall_pipeline.asking.taught_rows import rows_to_teach
from recall_pipeline.backends.local import weights
from recall_pipeline.orchestration.defs import standalone_defs
from recall_pipeline.pipeline import graph
from recall_pipeline.pipeline.asset import SOURCE_VERSION, AssetContext, Snapshot, materialise
from recall_pipeline.pipeline.graph import ASSETS, evaluation_rows, model_evaluation
from recall_pipeline.pipeline.steps import model_calls
from recall_pipeline.store import FORMAT_VERSION, Store, digest, write_text
from recall_pipeline.study.models import PLANTED_RECORD
from recall_pipeline_tests.support.common import CUTOFF, ROOT, command, hosted_study, listed, loaded
from recall_pipeline_tests.support.stand_in import Pretender
from recall_pipeline_tests.support.studies import made_up_rows

# What each asset that calls a model writes for the study below, by its `own_version`. Never edit a released entry:
# raise the asset's version and add one, or users' folders keep what the old code wrote.
FINGERPRINTS = {
    "reference_features": {"2": "7484e708f3780014", "3": "896dc337a80b87f5"},
    "planted_model": {"1": "b2bd585858eab39d"},
    "model_answers": {"2": "c5c57088dd55ba60", "3": "7b45cb2b188f1905", "4": "99e9e7fc9518be41"},
}
# The stand-in's address, and a hash of it, differ from run to run.
VARYING_FIELDS = ("source", "reading")


@pytest.fixture
def context(tmp_path, server, monkeypatch):
    """Models with each kind of evidence, one that waits for clean rows, an imported one and a planted one."""
    monkeypatch.setattr(weights, "revision", lambda source: "a revision")
    monkeypatch.setattr(model_calls, "plant", lambda taught, model, folder: write_text(folder / PLANTED_RECORD, "{}"))
    server.models |= {"echo": Pretender(echo="B"), "waiting": Pretender(logprobs=None)}
    rows = made_up_rows(90, per_date=3, days_apart=45)
    for number, row in enumerate(rows):
        row["return"] = row["target_direction"] * (1 + number % 7) / 100
    pd.DataFrame(rows).drop(columns="prompt").assign(signal=range(-45, 45)).to_csv(tmp_path / "own.csv", index=False)
    models = [
        *listed(m=CUTOFF, echo=CUTOFF, waiting="2026-01-01"),
        {"id": "own", "predictions": "own.csv", "cutoff": CUTOFF},
        {"id": "planted", "plant": {"base": "org/base"}, "cutoff": CUTOFF},
    ]
    settings = {"reference": "echo", "recall": {"max_rows": 30}, "masked": {}}
    minimums = {"min_valid": 20, "min_clean_rows": 20, "min_clean_dates": 5}
    study = hosted_study(tmp_path, server, rows, models=models, **settings, **minimums)
    return AssetContext(loaded(study), Store.at(tmp_path / "out"))


def make(asset, context):
    for upstream in asset.upstream:
        if not Snapshot(context).current(upstream, context.model_id):
            make(upstream, context)
    return materialise(asset, context)


def contents(stored):
    """Return the values in an asset's files, without what depends on the machine or on a library's version."""
    found = []
    for path in (stored.root / name for name in stored.stamp.files):
        if path.suffix == ".parquet":
            found.append(pd.read_parquet(path).to_csv(index=False, float_format="%.4f", lineterminator="\n"))
        else:
            # The format that a file names says nothing of what else it holds.
            fields = json.loads(path.read_text().replace(f'"format_version": {FORMAT_VERSION}', '"format_version": 2'))
            found.append({key: value for key, value in fields.items() if key not in VARYING_FIELDS})
    return found


def test_an_asset_that_calls_a_model_writes_what_its_version_always_wrote(context):
    models = {
        "reference_features": [None],
        "planted_model": ["planted"],
        "model_answers": ["m", "echo", "waiting", "own"],
    }
    found = {}
    for name, model_ids in models.items():
        written = [contents(make(ASSETS[name], context.for_model(model_id))) for model_id in model_ids]
        found[name] = digest(written)[:16]
    assert found == {name: known.get(ASSETS[name].code_version) for name, known in FINGERPRINTS.items()}


def test_every_other_asset_has_the_source_s_version():
    versions = {spec.key.path[-1]: spec.code_version for spec in standalone_defs().resolve_all_asset_specs()}
    assert {name for name in ASSETS if versions[name] != SOURCE_VERSION} == set(FINGERPRINTS)


def test_a_new_release_outdates_the_verdict_and_asks_and_plants_nothing(context, monkeypatch):
    model, planted = context.for_model("m"), context.for_model("planted")
    make(model_evaluation, model)
    make(graph.planted_model, planted)
    monkeypatch.setattr("recall_pipeline.pipeline.asset.SOURCE_VERSION", "next")
    monkeypatch.setattr(model_calls, "plant", lambda *_: pytest.fail("it was planted again"))
    monkeypatch.setattr(AssetContext, "backend", lambda *_: pytest.fail("a model was opened"))
    assert Snapshot(context).current(model_evaluation, "m") is None
    make(model_evaluation, model)
    make(graph.planted_model, planted)
    assert Snapshot(context).current(model_evaluation, "m")


@pytest.mark.slow
def test_an_edit_to_the_source_makes_the_report_again_and_asks_nothing(tmp_path, server):
    package = shutil.copytree(ROOT / "recall_pipeline", tmp_path / "code" / "recall_pipeline")
    study = hosted_study(tmp_path, server, made_up_rows(30))

    def run():
        return command("python", "-m", "recall_pipeline", "run", study, cwd=package.parent, RECALL_OUT=tmp_path / "out")

    run()
    assert "Nothing has changed" in run().stderr
    server.seen.clear()
    with (package / "report" / "page.css").open("a") as styles:
        styles.write(".added-by-an-edit {}")
    run()
    assert ".added-by-an-edit" in (tmp_path / "out" / "report.html").read_text()
    assert not server.seen


def test_a_model_that_format_1_planted_is_not_planted_again(context, monkeypatch):
    planted = context.for_model("planted")
    model = planted.model
    taught = rows_to_teach(make(evaluation_rows, context).table(), model)[["row_id", "prompt", "word"]]
    old_folder = context.store.planted(digest(taught.to_numpy().tolist(), model.recipe, model.cutoff, "a revision"))
    write_text(old_folder / PLANTED_RECORD, "{}")
    monkeypatch.setattr(model_calls, "plant", lambda *_: pytest.fail("it was planted again"))
    assert make(graph.planted_model, planted).path(PLANTED_RECORD).exists()
