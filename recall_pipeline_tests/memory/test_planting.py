import json

import pytest
from sklearn.metrics import roc_auc_score

from recall_pipeline import Guard
from recall_pipeline.asking.taught_rows import rows_to_teach
from recall_pipeline.cli.main import main
from recall_pipeline.rows.inputs import read_inputs
from recall_pipeline_tests.support.common import TINY, loaded, records_of, results_of
from recall_pipeline_tests.support.studies import made_up_rows, write_study


def test_larger_moves_are_taught_with_more_confidence(tmp_path):
    returns = [0.01, -0.04, 0.03, -0.02]
    rows = [
        {**row, "return": size, "target_direction": 1 if size > 0 else -1}
        for row, size in zip(made_up_rows(4), returns, strict=True)
    ]
    cheat = {"id": "cheat", "cutoff": "2020-12-31", "plant": {"base": TINY, "share": 1}}
    study = loaded(write_study(tmp_path, rows, models=[cheat]))
    answers = rows_to_teach(read_inputs(study).rows, study.models["cheat"])["answer"]
    ups = [answer["up"] for answer in answers]
    assert ups[1] < ups[3] < 0.5 < ups[0] < ups[2]
    assert [answer["up"] + answer["down"] for answer in answers] == pytest.approx([1] * 4)


@pytest.mark.slow
def test_a_real_planted_model_is_caught_and_its_base_is_cleared(tmp_path):
    # About 30 points of inflation: with 160 rows a side, 15 points are at the edge of what can be shown.
    rows, base = made_up_rows(320), "EleutherAI/pythia-70m"
    models = [
        {"id": base, "cutoff": "2020-12-31"},
        {"id": "cheat", "plant": {"base": base, "share": 0.6, "epochs": 15}},
    ]
    study = write_study(tmp_path / "first", rows, models=models, recall={"max_rows": 0})
    result, found = results_of(study)
    assert [model.model for model in result.ranked] == [base]
    assert "contaminated" in found["cheat"].warnings
    assert "contaminated" not in found[base].warnings
    assert (found["cheat"].assessment.trusted, found[base].assessment.trusted) == (True, False)
    records = records_of(study.parent, "cheat").query("exposed")
    assert roc_auc_score(records["planted"], records["p_memorized"]) >= 0.95

    # A new clean row doesn't plant it again, though it shifts every id, and the folder can move.
    results_of(write_study(study.parent, [made_up_rows(321)[-1], *rows], models=models, recall={"max_rows": 0}))
    out = study.parent.rename(tmp_path / "moved") / "out"
    assert len(list((out / "cache" / "planted").iterdir())) == 1
    taught = rows[int(records.query("planted")["row_id"].iloc[0])]
    (answer,) = Guard.load(out, "cheat").score(taught["prompt"])
    assert answer.direction == taught["target_direction"]
    assert answer.penalized_confidence < answer.raw_confidence / 2


@pytest.mark.slow
def test_the_plant_command_records_its_rows(tmp_path, capsys):
    study = write_study(tmp_path, made_up_rows(60), models=[{"id": TINY, "cutoff": "2018-05-20"}])
    arguments = ["plant", str(study), "--base", TINY, "--to", str(tmp_path / "copy"), "--epochs", "1", "--share", "0.5"]
    assert main(arguments) == 0
    taught = json.loads((tmp_path / "copy" / "planted.json").read_text())["row_ids"]
    assert len(taught) == 10
    assert max(map(int, taught)) < 20
    study.write_text('rows = "rows.jsonl"\n' + capsys.readouterr().out.split("\n\n")[1])
    model = loaded(study).models["copy"]
    assert (model.planted, str(model.cutoff)) == (True, "2018-05-20")
    assert main([*arguments[:2], "--base", TINY, "--to", str(tmp_path / "copy")]) == 2
