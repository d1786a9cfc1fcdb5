import html
import shutil

import pandas as pd
import pytest

from recall_pipeline import InputError, ModelError, load, run
from recall_pipeline_tests.support.common import CUTOFF, DATA, files_holding, hosted_study, results_of, skilled
from recall_pipeline_tests.support.studies import made_up_rows

ROWS = pd.DataFrame(made_up_rows(180))
NO_RECALL = {"recall": {"max_rows": 0}}


def test_functions_and_a_data_frame_make_a_study_that_buys_each_reply_once(tmp_path):
    truth, calls = dict(zip(ROWS["prompt"], ROWS["target_direction"], strict=True)), []

    def agent(side):
        def predict(prompt, as_of):
            calls.append(side)
            return side * truth[prompt.partition("\n")[0]] * (1 if hash(as_of.day) % 4 else -1)

        return predict

    def ranked(**sides):
        models = [{"id": name, "call": agent(side), "cutoff": "2017-12-31"} for name, side in sides.items()]
        return run(rows=ROWS, models=models, out=tmp_path, **NO_RECALL)

    first = ranked(right=1, wrong=-1)
    assert first.summary["model"].tolist() == ["right", "wrong"]
    assert first.verdict.startswith("right beats the baseline")
    assert (calls.count(1), calls.count(-1)) == (180, 180)
    ranked(right=1, wrong=0.5)
    assert (calls.count(1), calls.count(0.5)) == (180, 180)

    wrong = first.records.query("model == 'wrong'")
    assert wrong["prompt"].tolist() == ROWS["prompt"].tolist()
    assert set(wrong["signal"].abs()) == {1}, "a later run changed an earlier one's Results"
    shown = first.show("wrong", wrong["row_id"].iloc[3])
    assert shown.request["prompt"].startswith(ROWS["prompt"][3])
    assert shown.request["as_of"].startswith(ROWS["date"][3])
    assert shown.reply == wrong["signal"].iloc[3]
    assert "<h1>right beats the baseline" in html.unescape(first._repr_html_())
    assert not list(tmp_path.glob("*.toml"))


@pytest.mark.slow
def test_it_shares_the_command_s_cache_and_shows_a_whole_reply_with_no_server(tmp_path, server):
    rows = made_up_rows(180)
    server.models["m"] = skilled(rows, 0.5)
    study = hosted_study(tmp_path, server, rows)
    result, _ = results_of(study)
    sent = next(seen for seen in server.seen if seen.prompt.startswith(rows[120]["prompt"]))
    server.seen.clear()
    assert run(study, out=tmp_path / "out").verdict == result.verdict
    results = run(study, rows=pd.DataFrame(rows[:170]), out=tmp_path / "out", seed=1)
    assert len(results.records) == 170

    shown = results.show("m", results.records["row_id"][120])
    assert shown.request == sent.body
    assert shown.reply["choices"][0]["message"]["content"] == results.records["reply"][120]
    assert rows[120]["prompt"] in repr(shown)
    assert not server.seen
    with pytest.raises(InputError, match="no row 'nothing'"):
        results.show("m", "nothing")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"rows": ROWS.assign(date="soon")}, "DataFrame"),
        ({"cost_bsp": 5}, "Did you mean `cost_bps`"),
        ({"models": ["gpt-4o"]}, "list of dicts"),
        ({"models": [{"id": "m", "call": lambda prompt: 1, "cutoff": CUTOFF}]}, r"\(prompt, as_of\)"),
        ({"models": [{"id": "m", "call": lambda prompt, as_of: 1}]}, "needs a cutoff"),
    ],
)
def test_bad_arguments_are_refused_before_any_call(tmp_path, keys, message):
    models = [{"id": "m", "call": lambda prompt, as_of: pytest.fail("a call"), "cutoff": CUTOFF}]
    with pytest.raises(InputError, match=message):
        run(**{"rows": ROWS, "models": models, "out": tmp_path} | keys)


def test_a_budget_holds_and_no_value_of_a_function_reaches_the_disk(tmp_path):
    password = "a-long-secret-of-the-user"
    models = [{"id": "m", "call": lambda prompt, as_of: len(password), "cutoff": CUTOFF}]
    with pytest.raises(ModelError, match="max_calls"):
        run(rows=ROWS, models=models, out=tmp_path, providers={"python": {"max_calls": 10}})
    assert not files_holding(tmp_path, password)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_an_earlier_release_s_folder_loads(tmp_path, version):
    results = load(shutil.copytree(DATA / f"format-{version}" / "stored", tmp_path / "out"))
    assert results.summary["model"].tolist() == ["m"]
    assert results.verdict in repr(results)


def test_results_that_outlast_a_failed_run_say_that_they_are_outdated(tmp_path):
    def ranked(predict):
        return run(rows=ROWS, models=[{"id": "m", "call": predict, "cutoff": "2017-12-31"}], out=tmp_path, **NO_RECALL)

    assert not ranked(lambda prompt, as_of: len(prompt) % 3 - 1).is_outdated
    with pytest.raises(ModelError, match=r"IndexError at line \d+ of the cell or file"):
        ranked(lambda prompt, as_of: prompt[9999])
    kept = load(tmp_path)
    assert kept.is_outdated
    assert kept.verdict.startswith("This report is outdated")
    assert repr(kept).startswith("This report is outdated")
