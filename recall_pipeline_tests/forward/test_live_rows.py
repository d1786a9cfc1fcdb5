"""What becomes of each line of the ledger as the rows change."""

import tempfile

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recall_pipeline.forward.kept_rows import update_kept_rows
from recall_pipeline.forward.ledger import Ledger
from recall_pipeline.forward.live_rows import LiveCounts, live_answers
from recall_pipeline.store import Store
from recall_pipeline.study.sources import Source
from recall_pipeline_tests.support.forward import at, day, open_questions, study_rows

SOURCE = Source(id="m", name="m")
# One resolved row shows that the study is about returns, and that they are held for a day.
OLD = {"prompt": "old", "date": str(day(0)), "outcome_date": str(day(1)), "subject": "Z", "return": 0.01}


def headline(subject, text, number=5, **more):
    return {"prompt": f"{subject}: {text}", "date": str(day(number)), "subject": subject, "return": None, **more}


def resolved(rows, **more):
    return [row | {"return": 0.01} | more for row in rows]


def judged(mornings, final, blank=(), hour=0, sees_present=False, zones=("UTC", "UTC"), old=(OLD,), forget=False):
    """Each of `mornings` is the rows at one forecast, an hour after the one before. Those in `blank` get no signal.

    Return the signal that each of the `final` rows is scored with, the counts, and the number of lines.
    """
    with tempfile.TemporaryDirectory() as folder:
        ledger = Ledger.of(Store.at(folder))
        for number, rows in enumerate(mornings):
            signal = float("nan") if number in blank else number + 1.0
            with at(5, hour + number):
                questions = open_questions(ledger, [*old, *rows], SOURCE, sees_present=sees_present, timezone=zones[0])
                answers = questions.recorded().loc[lambda each: each["signal"].isna()]
                questions.record(answers.assign(signal=signal, direction=1.0, probability=0.5, cites_web=False))
        if forget:
            ledger.path.with_name("questions.parquet").unlink()
        study = study_rows([*old, *final], zones[1])
        live = live_answers(ledger.lines(), update_kept_rows(ledger, study, [SOURCE]))
        signals = live.answers["signal"].reindex(range(len(old), study.resolved)).fillna(0)
        return signals.tolist(), live.counts, ledger.length


def test_a_market_row_keeps_its_first_answer_whatever_its_prompt_becomes():
    first, second, third = (headline("A", text) for text in ("41.0", "40.8", "20.4"))
    assert judged([[first], [second]], resolved([third])) == ([1], LiveCounts(repeated=1), 2)


def test_a_yes_no_question_is_its_wording_even_before_the_first_outcome_shows_that_it_is_one():
    asked = [headline("Politics", text, target_direction=None) for text in ("Will A win?", "Will B win?")]
    final = [asked[0] | {"target_direction": "yes"}, asked[1] | {"prompt": "Will C win?", "target_direction": "no"}]
    assert judged([asked], final, old=()) == ([1, 0], LiveCounts(dropped=1), 2)


def test_each_of_two_headlines_keeps_its_own_answer():
    first, second = headline("A", "early"), headline("A", "later")
    assert judged([[first], [first, second]], resolved([second, first])) == ([2, 1], LiveCounts(), 2)


def test_a_renamed_ticker_is_found_by_its_id_and_a_reused_one_is_not():
    asked = [headline("FB", "x", subject_id="1"), headline("META", "x", subject_id="2")]
    final = resolved([headline("META", "y", subject_id="1")])
    assert judged([asked], final) == ([1], LiveCounts(dropped=1), 2)


def test_another_exit_is_another_bet():
    stated = headline("A", "x", outcome_date=str(day(6)))
    assert judged([[stated]], resolved([stated], outcome_date=str(day(12))))[:2] == ([0], LiveCounts(dropped=1))
    # The exit was not stated, and every row is now held for a week.
    weekly = [headline(name, "over 5 days", outcome_date=str(day(12))) for name in "ABCDE"]
    assert judged([[headline("A", "over 1 day")]], resolved(weekly))[:2] == ([0] * 5, LiveCounts(dropped=1))


@pytest.mark.parametrize("zone", ["America/New_York", "Europe/Berlin", "Asia/Tokyo"])
@pytest.mark.parametrize("offset", ["", "Z"])
def test_setting_the_timezone_leaves_each_answer_with_its_own_hour(zone, offset):
    rows = [headline("A", "next hour", date=f"{day(5)} {hour}:00{offset}") for hour in (10, 11, 12)]
    found = judged([rows[:1], rows[:2], rows], resolved(rows), zones=("UTC", zone), old=resolved(rows[:1], subject="Z"))
    assert found == ([1, 2, 3], LiveCounts(), 3)


def test_a_ledger_with_no_kept_questions_finds_its_rows_again():
    rows = [headline("A", "early"), headline("A", "later"), headline("B", "41.0")]
    final = resolved([rows[1], rows[0], headline("B", "40.8")])
    assert judged([rows[:1], rows[:2], rows], final, forget=True) == ([2, 1, 3], LiveCounts(), 3)


def test_a_blank_gives_way_to_the_first_timely_signal_and_stands_against_a_late_one():
    row = headline("A", "news")
    assert judged([[row]] * 5, resolved([row]), blank=[0, 1, 3]) == ([3], LiveCounts(), 2)
    row = headline("A", "news", deadline=f"{day(5)} 00:30")
    assert judged([[row], [row]], resolved([row]), blank=[0]) == ([0], LiveCounts(repeated=1), 2)


def test_a_deadline_that_is_moved_to_before_the_answer_makes_it_late():
    row = headline("A", "news")
    assert judged([[row]], resolved([row], deadline=f"{day(4)} 12:00"))[:2] == ([0], LiveCounts(late=1))


def test_todays_open_rows_are_not_overdue_though_yesterdays_ended_today():
    rows = [*resolved([headline("A", "old", 4, outcome_date=str(day(5)))]), headline("A", "new")]
    assert judged([rows], rows)[1] == LiveCounts(open=1)
    assert judged([rows], [*rows, *resolved([headline("B", "new")])])[1] == LiveCounts(open=1, overdue=1)


@pytest.mark.parametrize(
    ("own", "hour", "zone", "scored_on"),
    [
        pytest.param({}, 22, "UTC", 1, id="the return began at the close"),
        pytest.param({"tradable_return": 0.02}, 22, "UTC", 0, id="it begins at the next open"),
        pytest.param({"tradable_return": 0.02}, 23, "UTC", 1, id="Sydney may have opened"),
        pytest.param({"tradable_return": 0.02}, 23, "America/New_York", 0, id="the zone says that it has not"),
        pytest.param({"date": f"{day(5)} 14:00"}, 13, "UTC", 0, id="before a stated entry"),
        pytest.param({"date": f"{day(5)} 14:00", "deadline": f"{day(5)} 18:00"}, 15, "UTC", 1, id="after it"),
        pytest.param({"date": str(day(4)), "deadline": f"{day(5)} 14:30"}, 13, "UTC", 1, id="before the bell"),
    ],
)
def test_a_model_that_may_see_the_present_is_scored_on_a_return_that_starts_later(own, hour, zone, scored_on):
    row = headline("A", "x") | own
    later = [headline("A", "y", date=str(pd.Timestamp(row["date"]) + pd.Timedelta(days=days))) for days in (1, 2)]
    asked, final = [row | {"tradable_return": None}], resolved([row, *later])
    options = {"hour": hour + 0.5, "zones": (zone, zone), "old": ()}
    assert judged([asked], final, sees_present=True, **options)[0].index(1) == scored_on
    assert judged([asked], final, sees_present=False, **options)[0].index(1) == 0


def test_an_answer_days_after_its_entry_skips_the_returns_that_had_begun():
    row = headline("A", "x", 2, deadline=str(day(5)), outcome_date=str(day(9)))
    later = [headline("A", "y", number) for number in range(3, 8)]
    assert judged([[row]], resolved([row, *later]), hour=22, sees_present=True)[0] == [0, 0, 0, 0, 1, 0]


SOME_ROWS = st.lists(
    st.tuples(st.sampled_from("AB"), st.sampled_from("xyz"), st.integers(4, 6)), min_size=1, unique=True
).map(lambda drawn: [headline(*each) for each in drawn])


@settings(max_examples=12)
@given(st.lists(SOME_ROWS, min_size=1, max_size=2), SOME_ROWS, st.integers(1, 5), st.booleans())
def test_every_line_is_scored_or_counted_once_whatever_is_done_to_the_rows(mornings, final, known, sees_present):
    signals, counts, lines = judged(mornings, resolved(final[:known]) + final[known:], sees_present=sees_present)
    others = counts.open + counts.dropped + counts.late + counts.repeated + counts.no_next_return
    assert sum(map(bool, signals)) + others == lines
