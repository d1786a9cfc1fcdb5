"""Studies inside a user's own Dagster project."""

import dagster as dg
import pandas as pd
import pytest

from recall_pipeline.orchestration import build_defs
from recall_pipeline_tests.support.common import command, hosted_study, skilled
from recall_pipeline_tests.support.stand_in import Pretender
from recall_pipeline_tests.support.studies import made_up_rows

ROWS = made_up_rows(170)


@pytest.mark.slow
def test_two_studies_side_by_side_with_rows_from_an_asset_and_outputs_as_frames(tmp_path, server):
    server.models = {"m": Pretender(), "good": skilled(ROWS, 1)}
    given, taken = [pd.DataFrame(ROWS)], {}

    @dg.asset
    def my_rows():
        return given[-1]

    @dg.asset(ins={name: dg.AssetIn(["llm", name]) for name in ("top3", "model_answers", "control_baseline")})
    def mine(top3, model_answers, control_baseline):
        taken.update(top3=top3, answers=model_answers, baselines=control_baseline)

    first, second = (hosted_study(tmp_path / name, server, ROWS[:160]) for name in ("a", "b"))
    first.write_text(first.read_text().replace('rows = "rows.jsonl"\n', ""))
    ours = (
        build_defs(first, tmp_path / "out", key_prefix="llm", rows="my_rows"),
        build_defs(second, tmp_path / "other", "fx"),
    )
    assert [(each.executor, sorted(each.resources)) for each in ours[:1]] == [(None, ["llm_study", "llm_study_io"])]
    theirs = dg.Definitions([my_rows, mine], resources={"study": "theirs"}, executor=dg.multiprocess_executor)
    defs = dg.Definitions.merge(theirs, *ours)
    dg.Definitions.validate_loadable(defs)

    with dg.DagsterInstance.ephemeral(str(tmp_path / "io")) as instance:

        def run(job, model_id=None):
            return defs.resolve_job_def(job).execute_in_process(instance=instance, partition_key=model_id)

        def own(name):
            defs.resolve_implicit_global_asset_job_def().execute_in_process(
                instance=instance, asset_selection=[dg.AssetKey(name)]
            )

        own("my_rows")
        assert all(
            run(*each).success for each in (("llm_add_model", "m"), ("llm_add_model", "good"), ("fx_add_model", "m"))
        )
        own("mine")
        assert taken["top3"][["model", "rank"]].to_numpy().tolist() == [["good", 1], ["m", 2]]
        assert taken["answers"].groupby("model").size().to_dict() == {"good": 170, "m": 170}
        assert taken["baselines"]["n_valid"].tolist() == [66, 66]
        assert len(pd.read_parquet(tmp_path / "other" / "records.parquet")) == 160

        given.append(pd.DataFrame(made_up_rows(175)))
        own("my_rows")
        run("llm_add_model", "m")
    assert pd.read_csv(tmp_path / "out" / "summary.csv")["status"].tolist() == ["ranked", "outdated"]


@pytest.mark.slow
def test_the_update_job_takes_its_rows_from_the_project_s_asset(tmp_path, server):
    server.models["n"] = Pretender()
    hosted_study(tmp_path, server, ROWS[:160])
    pd.DataFrame(ROWS).to_csv(tmp_path / "mine.csv", index=False)
    (tmp_path / "desk.py").write_text(
        "import dagster as dg, pandas as pd\n"
        "from recall_pipeline.orchestration import build_defs\n"
        "my_rows = dg.asset(name='my_rows')(lambda: pd.read_csv('mine.csv'))\n"
        "defs = dg.Definitions.merge(dg.Definitions([my_rows]), build_defs('study.toml', 'out', 'llm', 'my_rows'))\n"
    )
    with dg.DagsterInstance.local_temp(str(tmp_path), overrides={"telemetry": {"enabled": False}}) as instance:
        rows = dg.asset(name="my_rows")(lambda: pd.DataFrame(ROWS))
        dg.materialize([rows], instance=instance)
    place = {"cwd": tmp_path, "DAGSTER_HOME": tmp_path, "DAGSTER_DISABLE_TELEMETRY": 1}
    command("dagster", "job", "execute", "-f", "desk.py", "-a", "defs", "-j", "llm_update_study", **place)
    assert pd.read_parquet(tmp_path / "out" / "records.parquet").groupby("model").size().to_dict() == {
        "m": 170,
        "n": 170,
    }


@pytest.mark.slow
def test_the_component_in_a_dg_project(tmp_path, server):
    hosted_study(tmp_path, server, ROWS)
    files = {
        "pyproject.toml": '[tool.dg]\ndirectory_type = "project"\n[tool.dg.project]\nroot_module = "desk"\n',
        "desk/__init__.py": "",
        "desk/defs/__init__.py": "",
        "desk/definitions.py": "import pathlib, dagster as dg\n"
        "defs = dg.definitions(lambda: dg.load_from_defs_folder(path_within_project=pathlib.Path(__file__).parent))\n",
        "desk/defs/llm/defs.yaml": "type: recall_pipeline.orchestration.StudyComponent\n"
        "attributes:\n  study: study.toml\n  key_prefix: llm\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    # Its steps run as this project's do, by default in a process each, so only two are selected.
    selection = 'key:"llm/evaluation_rows" or key:"llm/planted_model"'
    command("dg", "launch", "--assets", selection, "--partition", "m", cwd=tmp_path, DAGSTER_DISABLE_TELEMETRY=1)
    assert len(pd.read_parquet(tmp_path / "out" / "inputs" / "evaluation_rows.parquet")) == 170
    assert (tmp_path / "out" / "models" / "m" / "planting.json").exists()
