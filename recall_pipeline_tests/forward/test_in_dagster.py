import dagster as dg
import pandas as pd

from recall_pipeline.cli.main import main
from recall_pipeline.orchestration import build_defs
from recall_pipeline.orchestration.mornings import follow_forecasts
from recall_pipeline.orchestration.resources import StudyResource
from recall_pipeline.pipeline.asset import AssetContext, Snapshot
from recall_pipeline.pipeline.graph import is_published
from recall_pipeline.store import Store
from recall_pipeline_tests.support.common import loaded, stored_result
from recall_pipeline_tests.support.forward import SUBJECTS, Market, at


def test_a_users_asset_loads_the_forecasts_and_the_report_of_the_same_run_has_their_seal(tmp_path, server):
    market, loaded_tables = Market(tmp_path, server), []
    server.models["m"] = market.model(0.2)
    market.write(market.rows_with(10, 1))

    @dg.asset(ins={"positions": dg.AssetIn(["llm", "model_forecast"])})
    def orders(positions):
        loaded_tables.append(positions)

    defs = dg.Definitions.merge(dg.Definitions([orders]), build_defs(market.study, market.out, key_prefix="llm"))
    job = defs.resolve_implicit_global_asset_job_def()
    assert job.execute_in_process(instance=dg.DagsterInstance.ephemeral(), partition_key="m").success
    assert len(loaded_tables[0]) == SUBJECTS
    columns = ["model", "subject", "signal", "weight"]
    pd.testing.assert_frame_equal(loaded_tables[0][columns], market.forecasts()[columns], atol=1e-6)
    assert stored_result(market.out)[0].ledger.seal == market.ledger()["hash"].iloc[-1]
    assert is_published(Snapshot(AssetContext(loaded(market.study), Store.at(market.out))))


def test_a_forecast_that_lands_as_a_run_ends_fails_neither(tmp_path, server, monkeypatch):
    from recall_pipeline.orchestration import launch

    market, real_launch = Market(tmp_path, server), launch.launch
    server.models["m"] = market.model(0.2)
    market.write(market.rows_with(10, 1))

    def launch_then_forecast(*arguments):
        problems = real_launch(*arguments)
        market.forecast(10)
        return problems

    monkeypatch.setattr(launch, "launch", launch_then_forecast)
    assert main(["run", str(market.study), "--out", str(market.out)]) == 0
    assert market.ledger()["hash"].iloc[-1] in (market.out / "report.html").read_text()


def test_the_sensor_blanks_weights_once_their_deadline_has_passed(tmp_path, server):
    market = Market(tmp_path, server)
    server.models["m"] = market.model(0.2)
    market.write(market.rows_with(10, 1))
    market.forecast(10)
    study = StudyResource(study=str(market.study), out=str(market.out))
    for number, weights in [(10, SUBJECTS), (11, 0)]:
        with at(number), dg.build_sensor_context(dg.DagsterInstance.ephemeral()) as context:
            follow_forecasts(context, study)
        assert market.forecasts()["weight"].count() == weights
