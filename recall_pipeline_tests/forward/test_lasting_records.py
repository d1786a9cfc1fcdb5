"""Nothing that a user or a provider does in the ordinary way erases a live answer."""

import json
import shutil

import pandas as pd
import pytest

from recall_pipeline.backends.protocol import Abilities
from recall_pipeline.cli.main import main
from recall_pipeline.forward.ledger import Ledger
from recall_pipeline.forward.versions import ModelVersion
from recall_pipeline.store import Store
from recall_pipeline.study.python_code import find_code
from recall_pipeline_tests.support.common import DATA, listed, loaded, results_of
from recall_pipeline_tests.support.forward import SUBJECTS, Market, at

AGENT = """
import math
from helpers import scale
SIZE = 2

def predict(prompt, as_of):
    return scale(math.sin(len(prompt))) * SIZE
"""
HELPERS = "def scale(number):\n    return number / 2\n"


@pytest.mark.parametrize(
    ("agent", "helpers", "is_same"),
    [
        pytest.param(
            f'"""An agent."""{AGENT}'.replace("of):", 'of):\n    """Predict."""'), HELPERS, True, id="docstrings"
        ),
        pytest.param(
            f"{AGENT}\nimport re\nX = 1\ndef other(p, a):\n    return re.I + X", HELPERS, True, id="a function"
        ),
        pytest.param(AGENT, f"{HELPERS}\ndef unused():\n    pass", True, id="an unused helper"),
        pytest.param(f"{AGENT}\nif __name__ == '__main__':\n    predict('', 0)", HELPERS, True, id="a script"),
        pytest.param(AGENT.replace("= 2", "= -2"), HELPERS, False, id="a constant"),
        pytest.param(AGENT, HELPERS.replace("/", "*"), False, id="a helper"),
        pytest.param(f"{AGENT}\nmath.sin = math.cos", HELPERS, False, id="a side effect"),
        pytest.param(f"{AGENT}\n@scale\ndef tool():\n    pass", HELPERS, False, id="a registered tool"),
    ],
)
def test_an_agent_is_the_code_that_its_function_can_run(tmp_path, agent, helpers, is_same):
    def behaviour(agent, helpers):
        (tmp_path / "agent.py").write_text(agent)
        (tmp_path / "helpers.py").write_text(helpers)
        return find_code("agent:predict", tmp_path).behaviour(None)

    assert (behaviour(agent, helpers) == behaviour(AGENT, HELPERS)) == is_same


@pytest.mark.parametrize(
    ("then", "now", "is_same"),
    [
        ("m", "m-2024-01-01", True),
        ("m-2024-01-01", "org/m", True),
        ("m", "m-2024-06-01", False),  # That snapshot came out after the answer.
        ("m-2023-06-01", "m-2024-01-01", False),
    ],
)
def test_a_snapshot_that_is_renamed_is_the_same_model(then, now, is_same):
    fields = {"answered_as": then, "revision": "", "code": "", "wording": "", "answered_at": pd.Timestamp("2024-03-01")}
    assert ModelVersion(now, "", "", "w").gave(pd.DataFrame([fields])).item() == is_same


@pytest.mark.slow
def test_an_edited_agent_and_a_retired_model_keep_their_records_on_a_short_download(tmp_path, server):
    market = Market(tmp_path, server)
    market.rows = [row | {"tradable_return": row["return"]} for row in market.rows]
    (tmp_path / "helpers.py").write_text(HELPERS)
    (tmp_path / "agent.py").write_text(AGENT)
    agent = {"id": "agent", "provider": "python", "call": "agent:predict", "cutoff": "live"}
    market.write(market.rows_with(10, 6), models=[*listed(m="2023-01-01"), agent])
    market.forecast(10)
    market.write(market.rows_with(18, 1))  # Two mornings were missed.
    market.forecast(18)

    (tmp_path / "agent.py").write_text(f'"""Now documented."""{AGENT}')
    del server.models["m"]
    rows = market.rows_with(19)[15 * SUBJECTS :]
    rows[0]["return"] = rows[0]["tradable_return"] = None  # Its outcome was known, and is blanked.
    market.write(rows, timezone="America/New_York")
    found = results_of(market.study, code=1)[1]
    assert found["m"].status == "failed"
    assert [(each.live.rows, each.live.due, each.live.counts.missing) for each in found.values()] == [(70, 90, 0)] * 2
    summary = pd.read_csv(market.out / "summary.csv", index_col="model")
    assert summary["live_rows"].to_dict() == {"agent": 70, "m": 70}
    assert summary.loc["agent", "coverage"] == pytest.approx(70 / 90, abs=1e-6)


@pytest.mark.slow
def test_the_only_model_is_retired_and_its_record_is_still_published(tmp_path, server):
    market = Market(tmp_path, server)
    market.write(market.rows_with(6, 4), models=listed(m="2023-01-01"))
    results_of(market.study)
    market.forecast(6)
    del server.models["m"]
    market.write(market.rows_with(20))
    assert results_of(market.study, code=1)[1]["m"].live.rows == 40
    assert all("40 on 4 dates" in (market.out / name).read_text() for name in ("top3.md", "report.html"))


@pytest.mark.slow
def test_delisted_losers_withhold_the_recommendation_until_they_have_their_outcomes(tmp_path, server):
    market = Market(tmp_path, server)
    server.models["m"] = market.model(0.16)
    market.write(market.rows_with(70, 10))
    market.forecast(70)
    rows = market.rows_with(80)
    market.write([row for number, row in enumerate(rows) if number != 723])
    line = results_of(market.study, "--fail-on", "outcomes-missing", code=3)[1]["m"]
    assert "live-outcomes" in line.failures
    assert "S3 on 2024-03-13" in line.checks["live-outcomes"].sentence
    assert "- Use m" not in (market.out / "top3.md").read_text()
    market.write(rows)
    assert "live-outcomes" not in results_of(market.study, "--fail-on", "outcomes-missing")[1]["m"].failures


def test_a_ledger_of_format_3_keeps_its_seal_grows_and_loses_no_answer(tmp_path):
    folder = shutil.copytree(DATA / "format-3", tmp_path / "study")
    out, study = (folder / "stored").rename(folder / "out"), folder / "study.toml"
    before = (out / "ledger" / "ledger.jsonl").read_bytes()
    seal = json.loads(before.splitlines()[-1])["hash"]
    rows = (folder / "rows.jsonl").read_text().splitlines(keepends=True)
    # Its reply to this prompt is stored, so the server that the study names is not needed.
    new = json.dumps(json.loads(rows[0]) | {"date": "2024-01-06", "target_direction": None}) + "\n"
    (folder / "rows.jsonl").write_text("".join([*rows, new]))
    with at(5):
        assert main(["forecast", str(study), "--out", str(out), "--seal", seal]) == 0
    after = (out / "ledger" / "ledger.jsonl").read_bytes()
    assert (after.startswith(before), after.count(b"\n")) == (True, before.count(b"\n") + 1)
    assert main(["verify", "--out", str(out), "--seal", seal]) == 0

    (folder / "rows.jsonl").write_text("".join([*rows[:-3], new.replace("null", "1")]))
    live = results_of(study)[1]["m"].live
    assert (live.rows, live.counts.late, live.counts.missing) == (3, 1, 0)


def test_lines_of_format_3_that_name_a_gateways_alias_stay_with_its_model(tmp_path, server):
    market = Market(tmp_path, server)
    market.write([], models=listed(fast="2023-01-01"))
    source = loaded(market.study).models["fast"].source
    version = ModelVersion.of(source, Abilities("none", "", revision="fast", answered_as="real"), pd.DataFrame())
    lines = pd.DataFrame({"answered_as": ["fast", "other", "real"], "wording": ["", "", version.wording]})
    lines = lines.assign(revision="", code="", answered_at=pd.Timestamp("2024-03-01"))
    assert version.gave(lines).tolist() == [True, False, True]
    assert ModelVersion.of(source, None, lines).gave(lines).tolist() == [True, False, True]


def test_answers_of_format_3_to_another_system_prompt_are_an_earlier_record(tmp_path, server):
    market = Market(tmp_path, server)
    server.models["m"] = market.model(0.2)
    market.write(market.rows_with(5, 1), models=listed(m="2023-01-01"))
    market.forecast(5)
    ledger = Ledger.of(Store.at(market.out))
    lines = ledger.lines().assign(wording="")
    shutil.rmtree(market.out / "ledger")
    with at(5):
        Ledger.of(ledger.store).append(lines)
    market.write(market.rows_with(6), models=[listed(m="2023-01-01")[0] | {"system_prompt": "Be bold."}])
    result = results_of(market.study)[0]
    assert result.models[0].live is None
    assert [(each.what, each.live.rows) for each in result.ledger.earlier] == [("earlier wording", SUBJECTS)]
