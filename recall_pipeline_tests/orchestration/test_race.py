"""A race of ten models on a loopback server, counted call by call."""

import datetime as dt
import re
from collections import Counter

import pandas as pd
import pytest

from recall_pipeline.backends.hosted.batch import batches
from recall_pipeline.cli.main import main
from recall_pipeline.pipeline.asset import AssetContext, Snapshot, materialise
from recall_pipeline.pipeline.graph import model_evaluation, race
from recall_pipeline.rows.sampling import trial_sample
from recall_pipeline.store import Store, write_json
from recall_pipeline.study.discovered import Discoveries, Discovery
from recall_pipeline_tests.backends.hosted.batch_stand_in import BatchApi
from recall_pipeline_tests.support.common import (
    BIN,
    command,
    hosted_study,
    listed,
    loaded,
    results_of,
    running,
    skilled,
    wait_until,
)
from recall_pipeline_tests.support.stand_in import Pretender
from recall_pipeline_tests.support.studies import made_up_rows

# 160 dates of 2 subjects, of which the last 80 are clean.
ROWS, CUTOFF = made_up_rows(320, per_date=2), "2019-07-15"
SKILLS = {"m0": 0, "m1": 0, "m2": 0.05, "m3": 0.05, "m4": 0.1, "m5": 0.1, "m6": 0.15, "m7": 0.6, "m8": 0.75, "m9": 0.9}
FULL_RUN = len(SKILLS) * 2 * len(ROWS)


@pytest.fixture
def study(tmp_path, server):
    server.models = {name: skilled(ROWS, share, name) for name, share in SKILLS.items()}
    rows = [{**row, "masked_prompt": f"Masked {row['prompt']}"} for row in ROWS]

    def write(names=SKILLS, max_calls=FULL_RUN + 500, batch=False, **settings):
        models = listed(**dict.fromkeys(names, CUTOFF))
        return hosted_study(
            tmp_path, server, rows, {"max_calls": max_calls, "batch": batch}, models=models, masked={}, **settings
        )

    return write


def calls(server):
    return Counter(seen.body["model"] for seen in server.seen if "Case " in seen.prompt and "Which " not in seen.prompt)


@pytest.mark.slow
def test_a_race_from_check_to_the_report_and_on_to_a_newcomer(study, server, tmp_path, capsys):
    path = study(race={"finalists": 3})
    assert main(["check", str(path), "--out", str(tmp_path / "out")]) == 0
    quoted, full = (int(n.replace(",", "")) for n in re.findall(r"would make ([\d,]+) new", capsys.readouterr().out))
    server.seen.clear()
    result, found = results_of(path)
    assert [model.model for model in result.ranked] == ["m9", "m8", "m7"]
    assert sorted(calls(server).values()) == [20 * 2] * 5 + [40 * 2] * 2 + [2 * len(ROWS)] * 3
    # Each leader proves to have some unreadable replies, and is then probed once for a schema. No quote foresees that.
    schema_probes = sum("response_format" in seen.body for seen in server.seen)
    assert (len(server.seen) - schema_probes, schema_probes, full >= FULL_RUN) == (quoted, 3, True)
    assert re.fullmatch(
        r"it left the race in round 1, after 20 of its 80 clean dates, [01]\.\d+ behind m9 .*", found["m0"].reason
    )
    assert found["m0"].memory.verdict == "untested"
    summary = pd.read_csv(tmp_path / "out" / "summary.csv", index_col="model")
    assert (summary["status"]["m0"], summary["clean_rows"]["m0"], summary["clean_rows"]["m9"]) == (
        "eliminated",
        40,
        160,
    )

    # A model that a watch finds meets the leaders, and no other model is asked anything or outdated.
    server.models["newcomer"] = Pretender()
    seen = Discovery("newcomer", "lab", dt.date.fromisoformat(CUTOFF), dt.date.fromisoformat(CUTOFF))
    write_json(tmp_path / "out" / "discovered.json", Discoveries(models=[seen]))
    server.seen.clear()
    context = AssetContext(loaded(path), Store.at(tmp_path / "out"))
    assert materialise(race, context).value(dict)["places"][seen.id]["role"] == "eliminated"
    assert calls(server) == {seen.id: 20 * 2}
    assert all(Snapshot(context).current(model_evaluation, name) for name in SKILLS)


@pytest.mark.slow
def test_a_race_resumes_in_the_bare_cli_and_removing_it_buys_only_the_rest(study, server, tmp_path):
    names = ["m0", "m7", "m8", "m9"]
    path, out = study(names, race={"finalists": 3}), tmp_path / "out"
    materialize = ["dagster", "asset", "materialize", "-m", "recall_pipeline.definitions", "--select", "*"]
    command(*materialize, "--partition", "m0", RECALL_STUDY=path, RECALL_OUT=out)
    _, raced = results_of(path)
    assert calls(server) == {"m0": 80, "m7": 640, "m8": 640, "m9": 640}
    _, full = results_of(study(names))
    assert calls(server) == dict.fromkeys(names, 640)
    assert (raced["m0"].status, full["m0"].status, raced["m9"].clean) == ("eliminated", "ranked", full["m9"].clean)


@pytest.mark.slow
def test_a_race_that_is_killed_goes_on_in_batches_from_its_stored_replies(study, server, tmp_path, monkeypatch):
    names = ["m0", "m7", "m8", "m9"]
    study(names, race={"finalists": 3})
    server.latency = 0.05
    with running([BIN / "recall-pipeline", "run"], tmp_path / "log", cwd=tmp_path) as process:
        wait_until(lambda: calls(server).total() > 100)
        process.kill()
    assert server.most_at_once <= 8
    server.latency = 0
    monkeypatch.setattr(batches, "FIRST_POLL_SECONDS", 0.01)
    api, bought = BatchApi(server), calls(server).total()
    result, found = results_of(study(names, batch=True, race={"finalists": 3}))
    assert ([model.model for model in result.ranked], found["m0"].status) == (["m9", "m8", "m7"], "eliminated")
    batched = sum("Which " not in str(request) for batch in api.batches for request in api.requests(batch))
    # Each model has up to 8 requests whose replies aren't stored yet.
    assert 0 <= bought + batched - (80 + 3 * 640) <= 8 * len(names)


@pytest.mark.slow
def test_a_small_budget_gets_the_advice_to_race_and_then_fewer_dates(study, server, tmp_path, capsys):
    arguments = [str(study(max_calls=1500)), "--out", str(tmp_path / "out")]
    assert main(["run", *arguments]) == 2
    assert "add [race]" in capsys.readouterr().err
    # This budget covers 24 dates, whose 48 rows would be bought and would rank no model.
    assert main(["run", str(study(max_calls=1500, race={"finalists": 3})), *arguments[1:]]) == 2
    assert not calls(server)
    assert main(["check", str(study(max_calls=2000, race={"finalists": 3})), *arguments[1:]]) == 0
    assert re.search(
        r"the race uses \d\d of the 80 clean dates. Those can detect an IC of about 0\.\d", capsys.readouterr().out
    )
    server.seen.clear()
    result, _ = results_of(tmp_path / "study.toml")
    assert (result.ranked[0].model, 1200 < len(server.seen) <= 2000) == ("m9", True)
    assert "To fit the budget" in (tmp_path / "out" / "top3.md").read_text()


@pytest.mark.parametrize(("limit", "sizes"), [(9, [2] * 4), (2, [1, 1])])
def test_a_trial_takes_whole_dates_from_both_sides_of_a_cutoff(limit, sizes):
    rows = pd.DataFrame(ROWS).astype({"date": "datetime64[s]"})
    sample = trial_sample(rows.assign(earliest=rows["date"], row_id=""), [dt.date.fromisoformat(CUTOFF)], limit)
    assert sample.groupby("date").size().tolist() == sizes
    assert (sample["date"] > CUTOFF).mean() == 0.5
