"""What a script sees on good and bad mornings."""

import json
import threading

import pandas as pd
import pytest

from recall_pipeline import InputError, forecast
from recall_pipeline.forward.feed import feed_of
from recall_pipeline.forward.open_questions import OpenQuestions
from recall_pipeline.results.forecasts import reasons_not_to_ask
from recall_pipeline.results.types import ModelResult, Result
from recall_pipeline_tests.support.common import listed, loaded, records_of, results_of, wait_until
from recall_pipeline_tests.support.forward import SUBJECTS, Market, at, day, study_rows
from recall_pipeline_tests.support.stand_in import Pretender

AGENTS = """
import threading

def quick(prompt, as_of):
    return sum(map(ord, prompt)) % 17 - 8

def hangs(prompt, as_of):
    return threading.Event().wait() if "S7 " in prompt else quick(prompt, as_of)
"""


@pytest.fixture
def market(tmp_path, server):
    market = Market(tmp_path, server)
    server.models["m"] = market.model(0.25)
    return market


def agents(market, *names):
    (market.folder / "agents.py").write_text(AGENTS)
    return [{"id": name, "provider": "python", "call": f"agents:{name}", "cutoff": "live"} for name in names]


def test_json_serves_a_script_on_a_good_morning_and_on_a_stale_one(market, capsys):
    market.write(market.rows_with(5, 1))
    market.forecast(5, "--json")
    good = json.loads(capsys.readouterr().out)
    assert (good["exit_code"], good["problems"], good["new_ledger"]) == (0, [], True)
    assert (good["date"], good["deadline"]) == ("2024-01-06", "2024-01-06T23:59:59Z")
    assert (good["seal"], good["models"][0]["recommended"]) == (market.ledger()["hash"].iloc[-1], False)
    assert [each["weight"] for each in good["forecasts"]] == pytest.approx(market.forecasts()["weight"].tolist())

    market.forecast(6, "--json", code=2)
    stale = json.loads(capsys.readouterr().out)
    assert (stale["exit_code"], stale["new_ledger"]) == (2, False)
    assert "the rows are stale" in stale["problems"][0]
    assert {each["weight"] for each in stale["forecasts"]} == {None}
    with at(6), pytest.raises(InputError, match="stale"):
        forecast(market.study, out=market.out)


@pytest.mark.parametrize("broken", ["rows.jsonl", "study.toml", "out/ledger/ledger.jsonl"])
def test_a_morning_that_cannot_begin_leaves_no_weight(market, capsys, broken):
    market.write(market.rows_with(5, 1))
    market.forecast(5)
    capsys.readouterr()
    with (market.folder / broken).open("a") as file:
        file.write("{broken\n")
    market.forecast(5, "--json", code=2)
    assert json.loads(capsys.readouterr().out)["problems"]
    assert (len(market.forecasts()), market.forecasts()["weight"].count()) == (SUBJECTS, 0)


def test_a_seal_stops_a_forecast_that_has_lost_its_ledger(market, capsys):
    market.write(market.rows_with(5, 1))
    market.forecast(5)
    seal = market.ledger()["hash"].iloc[-1]
    market.write(market.rows_with(6, 1))
    market.forecast(6, "--seal", seal.upper())
    (market.out / "ledger").rename(market.folder / "lost")
    market.write(market.rows_with(7, 1))
    market.forecast(7, "--seal", seal, code=2)
    assert "has that seal" in capsys.readouterr().err
    assert (len(market.asked()), (market.out / "ledger").exists()) == (2 * SUBJECTS, False)


def test_a_row_with_no_answer_has_no_weight_though_all_the_answers_agree(market, server):
    server.models["m"] = Pretender(lambda prompt: "Who knows?" if "S1 " in prompt else 1, logprobs=None)
    market.write(market.rows_with(5, 1))
    market.forecast(5)
    table = market.forecasts().set_index("subject")
    assert table.loc["S1", "status"] == "unanswered"
    assert table["weight"].dropna().to_dict() == {f"S{number}": 0 for number in range(SUBJECTS) if number != 1}


def test_an_undated_prompt_is_asked_afresh_only_of_a_model_that_may_see_the_present(market, server):
    server.models["searcher"] = market.model(0)
    for number in (5, 6, 6, 7):
        rows = [row | {"prompt": f"News of {row['subject']} today"} for row in market.rows_with(number, 1)]
        market.write(rows, models=listed(m="2023-01-01", searcher="live"))
        market.forecast(number)
    assert (len(market.asked("m")), len(market.asked("searcher"))) == (SUBJECTS, 3 * SUBJECTS)


def test_one_slow_reply_among_many_holds_up_no_other(market, server):
    released, first = threading.Event(), threading.Lock()

    def first_is_slow(seen):
        if "News of" in seen.prompt and first.acquire(blocking=False):
            released.wait(60)

    def release_once_the_others_are_sealed():
        wait_until(lambda: (market.out / "ledger" / "ledger.jsonl").read_text().count("\n") == 6 * SUBJECTS - 1, 50)
        released.set()

    server.fault = first_is_slow
    market.write(market.rows_with(5, 6))
    threading.Thread(target=release_once_the_others_are_sealed, daemon=True).start()
    market.forecast(5)
    assert released.is_set()


def test_a_python_call_that_hangs_ends_before_the_deadline_and_costs_only_its_own_rows(market, monkeypatch):
    monkeypatch.setattr("recall_pipeline.backends.waiting.GRACE_SECONDS", 0.05)
    market.write(market.rows_with(5, 1), models=agents(market, "hangs", "quick"))
    deadline = pd.Timestamp(day(6)).timestamp() - 1

    def let_time_pass(traveller):
        wait_until(lambda: (market.out / "ledger" / "ledger.jsonl").read_text().count("\n") >= 7, 50)
        traveller.move_to(deadline - 5 * 3600)
        wait_until(lambda: "quick" in (market.out / "forecasts.csv").read_text(), 50)
        seen.append(market.forecasts().groupby("model")["weight"].count().to_dict())
        assert second_turn.wait(50)
        traveller.move_to(deadline - 240)
        if not ended.wait(30):
            traveller.move_to(deadline + 1)

    def ask_until(self, runner, questions, *limits):
        if len(questions) == 3:
            second_turn.set()
        return real_ask_until(self, runner, questions, *limits)

    seen, second_turn, ended, real_ask_until = [], threading.Event(), threading.Event(), OpenQuestions._ask_until
    monkeypatch.setattr(OpenQuestions, "_ask_until", ask_until)
    with at(5) as traveller:
        passing = threading.Thread(target=let_time_pass, args=(traveller,), daemon=True)
        passing.start()
        table = forecast(market.study, out=market.out)
        ended.set()
        passing.join()
    assert seen == [{"hangs": 0, "quick": SUBJECTS}]
    assert table.groupby("model")["weight"].count().to_dict() == {"hangs": 7, "quick": SUBJECTS}


def test_a_model_that_cannot_be_imported_fails_alone(market, capsys):
    (market.folder / "broken.py").write_text("import no_such_package\ndef predict(prompt, as_of):\n    return 1\n")
    broken = {"id": "broken", "provider": "python", "call": "broken:predict", "cutoff": "live"}
    market.write(market.rows_with(5, 1), models=[broken, *agents(market, "quick")])
    market.forecast(5, code=1)
    assert "no_such_package" in capsys.readouterr().err
    assert market.forecasts().groupby("model")["weight"].count().to_dict() == {"broken": 0, "quick": SUBJECTS}


def test_a_mistyped_option_leaves_the_mornings_weights(market):
    market.write(market.rows_with(5, 1))
    market.forecast(5)
    market.forecast(5, "--model", "zz", code=2)
    market.forecast(5, "--seal", "abc", code=2)
    assert market.forecasts()["weight"].count() == SUBJECTS


def test_an_agent_is_told_on_its_first_day_that_it_will_be_scored_on_the_next_return(market, capsys):
    market.write(market.rows_with(5, 1), models=agents(market, "quick"))
    market.forecast(5)
    assert "next return" in capsys.readouterr().out
    market.write([row | {"tradable_return": row["return"]} for row in market.rows_with(6, 1)])
    market.forecast(6)
    assert "next return" not in capsys.readouterr().out


def test_every_model_that_can_only_be_judged_live_is_asked_whatever_its_rank(market):
    market.write([], models=listed(a="live", b="live", c="live", d="2023-01-01", e="live"))
    lines = [ModelResult(name, "ranked", None, "", "lab", rank=rank) for rank, name in enumerate("abcde", 1)]
    reasons = reasons_not_to_ask(loaded(market.study), Result("", False, "", lines), [])
    assert reasons == dict.fromkeys("abce") | {"d": "outside the top three"}


def books(sizes, unresolved=0):
    """Return a book of each size, a day apart. The last is open, and so are the last rows of the one before."""
    rows = [
        {"prompt": "x", "date": str(day(number)), "subject": f"S{subject}", "return": 0.01}
        for number, size in enumerate(sizes)
        for subject in range(size)
    ]
    return study_rows(
        [row | {"return": None} if n >= len(rows) - sizes[-1] - unresolved else row for n, row in enumerate(rows)]
    )


@pytest.mark.parametrize(
    ("sizes", "unresolved", "is_partial"),
    [
        pytest.param([12] * 9 + [5], 7, True, id="five of twelve closes"),
        pytest.param([12] * 9 + [5], 0, True, id="five of twelve open rows"),
        pytest.param([12] * 9 + [11], 1, False, id="one is delisted"),
        pytest.param([6] * 9 + [5], 1, False, id="one of six is delisted"),
        pytest.param([12] * 5 + [5] * 5, 0, False, id="the universe shrank days ago"),
        pytest.param([12, 7, 20, 9, 15, 11, 3], 0, False, id="a quiet day for news"),
        pytest.param([12, 7, 20, 9, 15, 11, 3], 8, True, id="news with most closes lacking"),
    ],
)
def test_a_partial_feed_is_told_from_a_small_one(sizes, unresolved, is_partial):
    feed = feed_of(books(sizes, unresolved), pd.Timestamp(day(len(sizes) - 1)))
    assert bool(feed.partial) == is_partial


@pytest.mark.parametrize(("last", "quiet_from"), [("2024-01-23", "2024-01-24"), ("2024-01-26", "2024-01-29")])
def test_the_feed_is_quiet_an_hour_before_the_next_weekdays_deadline(last, quiet_from):
    rows = [{"prompt": "x", "date": str(each.date()), "return": None} for each in pd.bdate_range("2024-01-02", last)]
    assert str(feed_of(study_rows(rows), pd.Timestamp(last)).quiet_from) == f"{quiet_from} 22:59:59"


def test_a_partial_book_behind_a_whole_one_is_a_partial_feed():
    assert "2024-01-11 have only 5 of the usual 12" in feed_of(books([12] * 10 + [5], 12), pd.Timestamp(day(9))).partial


@pytest.mark.parametrize("lost_from", [0, 6], ids=["with their history", "delisted"])
def test_a_universe_that_shrinks_is_refused_on_its_first_morning_only(market, lost_from):
    market.write(market.rows_with(5, 1))
    market.forecast(5)
    for number, code, weights in [(6, 2, 0), (6, 2, 0), (7, 0, 6)]:
        rows = market.rows_with(number, 1)
        market.write([row for row in rows if row["subject"] < "S6" or row["date"] < str(day(lost_from))])
        market.forecast(number, code=code)
        assert market.forecasts()["weight"].count() == weights


@pytest.mark.parametrize(("usual", "code", "weights"), [(SUBJECTS, 1, 0), (5, 0, 5)])
def test_a_file_of_answers_must_cover_most_of_its_own_subjects(market, usual, code, weights):
    rows = market.rows_with(5, 1)
    answers = pd.DataFrame(rows).assign(signal=[number % 7 - 3 for number in range(len(rows))])
    answers = answers[answers.index % SUBJECTS < usual].loc[: 5 * SUBJECTS + 4]
    answers.to_csv(market.folder / "answers.csv", index=False)
    market.write(rows, models=[{"id": "desk", "predictions": "answers.csv", "cutoff": "2023-01-01"}])
    market.forecast(5, code=code)
    assert market.forecasts()["weight"].count() == weights


def write_with_repeated_prices(market, days, moving):
    rows = pd.DataFrame(market.rows_with(5, 1))
    repeats = rows["date"].isin([str(day(number)) for number in days]) & (rows.index % SUBJECTS >= moving)
    rows.loc[repeats, ["return", "target_direction"]] = 0
    market.write(json.loads(rows.to_json(orient="records")))


@pytest.mark.parametrize(("days", "moving"), [([4], SUBJECTS - 2), (range(5), 4)], ids=["two", "thinly traded"])
def test_some_prices_may_repeat(market, days, moving):
    write_with_repeated_prices(market, days, moving)
    market.forecast(5)
    assert market.forecasts()["weight"].count() == SUBJECTS


@pytest.mark.parametrize("moving", [0, 1, 4])
def test_a_frozen_feed_gives_no_weights(market, capsys, moving):
    write_with_repeated_prices(market, [4], moving)
    market.forecast(5, "--json", code=2)
    assert "may be frozen" in json.loads(capsys.readouterr().out)["problems"][0]
    assert market.forecasts()["weight"].count() == 0


def test_a_corrected_prompt_is_asked_again_for_the_order_and_the_first_answer_is_scored(market, server, capsys):
    server.models["m"] = Pretender(lambda prompt: -1 if "wrong" in prompt or "S1 " in prompt else 1, logprobs=None)
    rows = market.rows_with(5, 1)
    market.write([*rows[:-1], rows[-1] | {"prompt": "News of S9 with a wrong price"}])
    market.forecast(5)
    assert market.forecasts()["weight"].iloc[-1] < 0
    market.write(rows)
    market.forecast(5)
    assert market.forecasts()["weight"].iloc[-1] > 0
    assert "1 open row has changed" in capsys.readouterr().out
    assert len(market.asked()) == SUBJECTS + 1
    market.write(market.rows_with(6))
    assert results_of(market.study)[1]["m"].live.counts.repeated == 1
    assert records_of(market.folder, "m")["signal"].iloc[-1] < 0


def test_a_day_of_unreadable_replies_to_undated_prompts_is_not_sealed_again(market, server):
    for number, model, code in [(5, Pretender(lambda _: "Who knows?", logprobs=None), 1), (6, market.model(0), 0)]:
        server.models["searcher"] = model
        rows = [row | {"prompt": f"News of {row['subject']} today"} for row in market.rows_with(number, 1)]
        market.write(rows, models=listed(searcher="live"))
        market.forecast(number, code=code)
