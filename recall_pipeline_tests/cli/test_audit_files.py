"""`audit` on files as people save them. The values are invented and model-labelled."""

import gzip
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from recall_pipeline import InputError
from recall_pipeline.analysis.costs import costs
from recall_pipeline.cli.main import main
from recall_pipeline.metrics.backtest import Backtest
from recall_pipeline.metrics.panel import Panel
from recall_pipeline.ranking.measures import scores
from recall_pipeline.rows.imported.predictions import read_answer_file, read_predictions
from recall_pipeline.rows.inputs import inputs_digest, read_inputs
from recall_pipeline.stats.periods import ALWAYS
from recall_pipeline.study.layout import Layout
from recall_pipeline_tests.simulations.shapes import SHAPES, Shape, Study
from recall_pipeline_tests.support.common import DATA, loaded, stored_result
from recall_pipeline_tests.support.studies import write_study

CASES = DATA / "answers"
STUDY = Study(Shape(days=40, subjects=6), 0)
PANEL = STUDY.rows[["date", "subject", "return"]].assign(signal=STUDY.noise())


def imported(folder, answers, rows=None, names=("m",), **settings):
    """What a study reads of one file of answers."""
    if isinstance(answers, pd.DataFrame):
        answers.to_csv(folder / "answers.csv", index=False)
        answers = "answers.csv"
    models = [{"id": name, "predictions": str(answers), "cutoff": "2014"} for name in names]
    study = write_study(folder, rows or [], models=models, **settings)
    if not rows:
        study.write_text(study.read_text().replace('rows = "rows.jsonl"\n', ""))
    return read_inputs(loaded(study))


def backtest_of(inputs, name="m", cost_bps=0):
    own = inputs.imported[inputs.imported["model"] == name].astype({"row_id": "str"})
    signal = inputs.rows[["row_id"]].merge(own, how="left")["signal"].to_numpy()
    return Backtest(Panel.of(inputs.rows), signal, cost_bps=cost_bps)


def figures(inputs, name="m", cost_bps=0):
    found = scores(backtest_of(inputs, name, cost_bps), ALWAYS)
    book = found.portfolio
    return {"rows": found.rows, "ic": found.ic.value} | (
        {"sharpe": book.sharpe.value, "a year": book.annual_return, "turnover": book.turnover} if book else {}
    )


@pytest.mark.parametrize(
    ("file", "model", "settings", "expected"),
    [
        ("intraday-false-edge/answers.csv", "m", {}, {"ic": 0.006}),
        ("intraday-annualised/answers.csv", "m", {}, {"a year": 0.99, "sharpe": 6.41}),
        ("several-rows-a-day/answers.csv", "m", {}, {"ic": 0.116}),
        ("omitted-flat-days/answers.csv", "m", {}, {"sharpe": 4.73}),
        ("horizon-guess/answers.csv", "m", {"horizon": 21}, {"sharpe": 2.14}),
        ("last-returns-blank/answers.csv", "m", {}, {"ic": -0.122, "rows": 45}),
        ("one-sided-signal/rating.csv", "m", {"neutral": 3}, {"sharpe": 3.87}),
        ("one-sided-signal/prob_signal.csv", "m", {"neutral": 0.5}, {"sharpe": 3.72}),
        ("basis-points/answers.csv", "m", {"return_unit": "bps"}, {"a year": 0.594}),
        ("unknown-model-column/answers.csv", "good", {}, {"ic": 0.35}),
        ("unknown-model-column/answers.csv", "bad", {}, {"ic": -0.57}),
        ("unknown-subject-column/answers.csv", "m", {"cost_bps": 10}, {"turnover": 0.096, "sharpe": -0.23}),
        ("audit-column-names/qlib.csv", "m", {}, {"ic": 0.12}),
        ("audit-column-names/factor_data.csv", "m", {}, {"ic": 0.12}),
        ("audit-column-names/by_model.csv", "model_b", {}, {"ic": -0.12}),
        ("label-beside-score/sentiment.csv", "m", {}, {"ic": 0.255}),
        ("label-beside-score/sentiment.csv", "m", {"neutral": 0.5}, {"ic": 0.255}),
        ("month-end-21d/answers.csv", "m", {"cost_bps": 25}, {"sharpe": 1.50}),
        ("five-tier-words/answers.csv", "m", {}, {"ic": 0.260}),
        ("return-column-names/jqfactor.csv", "m", {}, {"ic": 0.181}),
        ("return-column-names/months.csv", "m", {}, {"ic": 0.166}),
    ],
)
def test_a_saved_file_gives_its_known_figures(tmp_path, file, model, settings, expected):
    found = figures(imported(tmp_path, CASES / file, names=[model], **settings), model, settings.get("cost_bps", 0))
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=0.01, abs=0.0005)


@pytest.mark.parametrize(("case", "bps"), [("weight-drift", 742), ("month-end-21d", 244)])
def test_a_saved_file_gives_its_known_break_even_cost(tmp_path, case, bps):
    """Positions roll over, and restoring their drifted weights is turnover. Without drift, 3,726 and 263 bps."""
    found = costs(backtest_of(imported(tmp_path, CASES / case / "answers.csv")), ALWAYS)
    assert found.breakeven_bps.value == pytest.approx(bps, abs=0.5)


def test_signals_in_words():
    first, second = (
        read_predictions(CASES / "word-signals" / name, Layout()) for name in ("buy_sell.csv", "sentiment.csv")
    )
    assert first["signal"].tolist() == second["signal"].tolist()
    assert first["signal"][:4].tolist() == [0, 0, 1, -1]


def audited(folder, file, *options):
    return main(["audit", str(file), "--cutoff", "2014", "--out", str(folder / "out"), *options])


@pytest.mark.parametrize(
    ("file", "options", "message"),
    [
        ("horizon-guess/answers.csv", [], "give --horizon N, the number of trading days"),
        ("one-sided-signal/rating.csv", [], "runs from 1 to 5 and is never negative, so every position would be long"),
        ("one-sided-signal/prob_signal.csv", [], "--neutral 0.5"),
        (
            "basis-points/answers.csv",
            [],
            "look like basis points: as a fraction, '-386' is -38,600%. Set --return-unit \"bps\"",
        ),
        ("basis-points/answers.csv", ["--return-unit", "percent"], "look like basis points: in percent"),
        ("audit-column-names/qlib.csv", ["--column", "signal=alpha"], "--column signal=alpha names no column"),
        ("audit-column-names/qlib.csv", ["--column", "score"], "write ROLE=NAME"),
    ],
)
def test_audit_asks_where_a_guess_would_change_a_figure(tmp_path, capsys, file, options, message):
    assert audited(tmp_path, CASES / file, *options) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out" / "top3.md").exists()


def test_audit_says_how_it_read_the_file_and_recommends_no_unshifted_return(tmp_path, capsys):
    table = pd.read_csv(CASES / "same-day-return" / "answers.csv").rename(columns={"signal": "view"})
    table.loc[len(table) - 1, "return"] = np.nan
    table.assign(desk="rates").to_csv(tmp_path / "mine.csv", index=False)
    assert audited(tmp_path, tmp_path / "mine.csv", "--column", "signal=view", "--fail-on", "implausible") == 3
    printed = capsys.readouterr()
    for words in (
        "signal from 'view'",
        "Not used: 'desk'",
        "are fractions",
        "1 trading day",
        "245 rows with no subject",
    ):
        assert words in printed.err
    assert "Don't use mine" in printed.out
    assert "Use mine" not in printed.out
    assert (
        "Open rows are left out of the scores until their outcome is filled in: 1 of 246"
        in stored_result(tmp_path / "out")[0].advice[0]
    )


@pytest.mark.parametrize(
    ("role", "table"),
    [
        ("model", pd.concat([PANEL.assign(engine="a"), PANEL.assign(engine="b", signal=-PANEL["signal"])])),
        ("subject", PANEL.rename(columns={"subject": "engine"})),
    ],
)
def test_an_unknown_column_that_tells_lines_apart_is_asked_about(role, table):
    with pytest.raises(InputError, match=f"told apart only by 'engine'.*columns.{role} = \"engine\""):
        read_predictions(table, Layout())
    assert read_predictions(table, Layout(columns={role: "engine"}))[role].nunique() == table["engine"].nunique()
    assert read_answer_file(table, Layout(columns={role: ""})).unused == ["engine"]


@pytest.mark.parametrize("has_subject", [True, False])
@pytest.mark.parametrize("has_returns", [True, False])
def test_a_security_s_number_as_the_id_misdates_no_answer(tmp_path, has_subject, has_returns):
    table = PANEL.assign(id=10_001 + STUDY.subject)
    if not has_returns:
        table = table.assign(target_direction=np.sign(table.pop("return")))
    inputs = imported(tmp_path, table if has_subject else table.drop(columns="subject"))
    filed = inputs.imported.astype({"row_id": "str"}).merge(inputs.rows)
    assert filed["date"].tolist() == table["date"].tolist()
    assert filed["subject"].nunique() == 6


def test_ids_that_happen_to_be_the_study_s_own_misfile_no_answer(tmp_path):
    rows = PANEL.assign(prompt="It went", date=PANEL["date"].astype(str), target_direction=1)
    rows = rows.drop(columns=["signal", "return"])
    answers = rows.assign(signal=PANEL["signal"])[::-1].assign(id=range(len(rows)))
    inputs = imported(tmp_path, answers, rows.to_dict("records"))
    assert inputs.rows.merge(inputs.imported.astype({"row_id": "str"}))["signal"].tolist() == pytest.approx(
        PANEL["signal"].tolist()
    )


def test_a_model_is_never_given_another_s_answers(tmp_path):
    with pytest.raises(InputError, match=r"has no model 'absent'\. Set `name` to one of 'only'"):
        imported(tmp_path, PANEL.assign(model="only"), names=["only", "absent"])


def test_an_outcome_that_one_model_s_line_lacks_is_taken_from_another_s(tmp_path):
    lacking = PANEL.assign(**{"model": "a", "return": np.nan})
    inputs = imported(tmp_path, pd.concat([lacking, PANEL.assign(model="b")]), names=["a", "b"])
    assert (len(inputs.open_rows), figures(inputs, "a")) == (0, figures(inputs, "b"))


@pytest.mark.parametrize(
    ("table", "note"),
    [
        (
            PANEL.assign(**{"return": np.r_[-99, PANEL["return"][1:]]}),
            "Absurd returns: 1, such as -9,900% in the row 'S0 2015-01-05'",
        ),
        (
            pd.concat([PANEL, PANEL]),
            "repeats itself: 240 of 480 lines are the same as an earlier one, first on line 242",
        ),
        (pd.concat([PANEL, PANEL.assign(date=PANEL["date"] + pd.Timedelta(days=56))]), "copy an earlier run"),
    ],
)
def test_a_likely_mistake_is_pointed_out(tmp_path, table, note):
    assert note in " ".join(imported(tmp_path, table).advice)
    assert [line for line in imported(tmp_path, PANEL).advice if not line.startswith("Few dates")] == []


@pytest.mark.parametrize("name", ["Hourly bars, 8 stocks", "Events at the open and the close"])
@pytest.mark.parametrize("spelling", ["one column", "a column of times", "two zones"])
def test_times_of_day_count_however_they_are_written(tmp_path, name, spelling):
    study = Study(replace(SHAPES[name], days=20), 0)
    rows, signal = study.rows, study.fade()
    table = rows[["subject", "return"]].assign(signal=signal, date=rows["entry_time"], outcome_date=rows["exit_time"])
    if spelling == "a column of times":
        table = table.assign(date=rows["date"], time=rows["entry_time"].dt.strftime("%I:%M:%S %p"))
    if spelling == "two zones":
        earlier = (rows["entry_time"] - pd.Timedelta(hours=5)).dt.strftime("%Y-%m-%dT%H:%M:%S-05:00")
        table["date"] = earlier.where(study.subject % 2 == 0, rows["entry_time"].dt.strftime("%Y-%m-%dT%H:%M:%SZ"))
        table["outcome_date"] = rows["exit_time"].dt.strftime("%Y-%m-%dT%H:%M:%SZ")
    expected = scores(Backtest(study.panel, signal), ALWAYS)
    found = figures(imported(tmp_path, table))
    assert (found["ic"], found["sharpe"]) == pytest.approx((expected.ic.value, expected.sharpe.value))


def test_rows_come_from_a_gzipped_file_or_a_folder_of_parquet_files(tmp_path):
    expected = figures(imported(tmp_path, PANEL))
    PANEL.to_csv(tmp_path / "answers.csv.gz", index=False)
    PANEL.to_parquet(tmp_path / "folder", partition_cols=["subject"], index=False)
    (tmp_path / "folder" / "_SUCCESS").touch()
    for name in ("answers.csv.gz", "folder"):
        assert figures(imported(tmp_path, name)) == pytest.approx(expected)
    before = inputs_digest(loaded(tmp_path / "study.toml"))
    next((tmp_path / "folder").rglob("*.parquet")).unlink()
    assert inputs_digest(loaded(tmp_path / "study.toml")) != before


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("https://example.invalid/answers.csv", "is given as a URL, which isn't supported"),
        ("s3://bucket/answers.parquet", "is given as a URL, which isn't supported"),
        ("cut.csv.gz", "cut.csv.gz cannot be read"),
        ("empty", "a folder with no Parquet file"),
    ],
)
def test_a_source_that_cannot_be_read_is_named(tmp_path, name, message):
    (tmp_path / "cut.csv.gz").write_bytes(gzip.compress(PANEL.to_csv().encode())[:-40])
    (tmp_path / "empty").mkdir()
    with pytest.raises(InputError, match=message):
        imported(tmp_path, name)


HOURLY = Study(replace(SHAPES["Hourly bars, 8 stocks"], days=30), 0)
BARS = HOURLY.rows[["date", "subject", "return"]].assign(signal=HOURLY.fade())


@pytest.mark.parametrize("name", ["entry_time", "timestamp"])
def test_a_column_of_stamps_beside_the_days_gives_the_times(tmp_path, name):
    stamps = HOURLY.rows["entry_time"]
    assert figures(imported(tmp_path, BARS.assign(**{name: stamps}))) == figures(
        imported(tmp_path, BARS.assign(date=stamps))
    )


def test_bars_whose_times_were_dropped_are_no_cross_section(tmp_path):
    # Ranked within each day, this fade has an IC of about 0.2.
    assert abs(figures(imported(tmp_path, BARS))["ic"]) < 0.08


def test_a_midnight_bar_keeps_its_zone():
    hours = pd.date_range("2024-03-08", periods=100, freq="h", tz="America/New_York")
    lines = read_predictions(PANEL[:100].assign(date=hours, subject="S"), Layout())
    assert lines["entry_time"].tolist() == hours.tz_convert(None).tolist()


@pytest.mark.parametrize(
    "changed",
    [
        PANEL.assign(date=PANEL["date"] + pd.to_timedelta(57_600 + 3 * STUDY.subject, "s")),
        PANEL.rename(columns={"date": "trade_date"}).assign(time="16:00"),
        PANEL.assign(entry_time="09:30", exit_time="16:00", prob=75),
    ],
    ids=["stamped seconds apart", "a clock beside another name for the date", "columns that only look like ours"],
)
def test_a_daily_panel_is_held_for_a_day_however_it_is_stamped(tmp_path, changed):
    timeline = Panel.of(imported(tmp_path, changed).rows).timeline
    assert np.median(timeline.held_until - timeline.entries) == np.timedelta64(1, "D")


def test_alphalens_counts_its_horizon_in_trading_days(tmp_path):
    weekly = PANEL.assign(date=np.datetime64("2020-01-03") + 7 * STUDY.bar)
    named = figures(imported(tmp_path, weekly.rename(columns={"return": "5D"})))
    assert named == figures(imported(tmp_path, weekly))
    with pytest.raises(InputError, match="no column fits horizon = 21"):
        imported(tmp_path, weekly.rename(columns={"return": "5D"}), horizon=21)


def test_two_columns_that_may_be_the_outcome_are_asked_about():
    with pytest.raises(InputError, match="the outcome may be 'label' or 'ret'"):
        read_predictions(PANEL.rename(columns={"return": "label"}).assign(ret=0.01), Layout())


def test_market_data_is_no_model_and_the_models_can_be_listed():
    table = PANEL.rename(columns={"signal": "a"}).assign(b=STUDY.noise(), c=STUDY.noise(), ret_5d=0.01, mktcap=9.0)
    assert read_answer_file(table, Layout()).model_columns == ["a", "b", "c"]
    assert read_answer_file(table, Layout(columns={"signal": "a,c"})).model_columns == ["a", "c"]


def test_models_named_by_numbers_are_not_pooled_although_each_line_has_an_id():
    table = pd.concat([PANEL.assign(version=3.5), PANEL.assign(version=4.1)]).assign(id=range(480))
    with pytest.raises(InputError, match="told apart only by 'version'"):
        read_predictions(table, Layout())


TWO_TIMES = [
    {"id": name, "date": f"2024-01-02 {time}", "subject": "S", "prompt": name, "target_direction": 1}
    for name, time in (("a", "10:00"), ("b", "15:00"))
]


@pytest.mark.parametrize(
    ("ids", "times", "expected"),
    [(["b", "a", "new"], ["", "", ""], ["b", "a", "new"]), (["a", "b"], [" 15:00", " 10:00"], ["b", "a"])],
    ids=["one unknown id spoils no other", "an id yields to the time"],
)
def test_an_answer_is_filed_under_its_own_row(tmp_path, ids, times, expected):
    answers = pd.DataFrame({"id": ids, "date": [f"2024-01-02{time}" for time in times]})
    answers = answers.assign(subject="S", target_direction=1, signal=0.5)
    assert imported(tmp_path, answers, TWO_TIMES).imported["row_id"].tolist() == expected


def test_an_answer_that_fits_two_rows_is_refused(tmp_path):
    answers = pd.DataFrame({"date": ["2024-01-02"], "subject": "S", "target_direction": 1, "signal": 0.5})
    with pytest.raises(InputError, match="line 2: the study has rows of S at several times"):
        imported(tmp_path, answers, TWO_TIMES)
