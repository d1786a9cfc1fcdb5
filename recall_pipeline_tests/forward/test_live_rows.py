"""What becomes of each line of the ledger as the rows change."""

import tempfile
from dataclasses import astuple

import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from recall_pipeline.asking import imported
from recall_pipeline.forward.ledger import Ledger
from recall_pipeline.forward.live_record import LiveCounts
from recall_pipeline.forward.live_rows import from_ledger
from recall_pipeline.forward.open_questions import OpenQuestions
from recall_pipeline.rows.reader import read_rows
from recall_pipeline.store import Store
from recall_pipeline.study.layout import Layout
from recall_pipeline.study.sources import Source
from recall_pipeline_tests.support.forward import at, day

SOURCE = Source(id="m", name="m")


def headline(subject, text, number=5, **more):
    return {"prompt": f"{subject}: {text}", "date": str(day(number)), "subject": subject, "return": None, **more}


def read(rows):
    table = read_rows(pd.DataFrame(rows), Layout())
    return table[~table["is_open"]].reset_index(drop=True), table[table["is_open"]]


def judged(mornings, final, blank=()):
    """Each of `mornings` is the rows at one forecast, an hour after the one before. Those in `blank` get no signal."""
    with tempfile.TemporaryDirectory() as folder:
        ledger = Ledger.of(Store.at(folder))
        for hour, rows in enumerate(mornings):
            open_rows = read(rows)[1]
            signal = float("nan") if hour in blank else hour + 1.0
            with at(5, hour):
                questions = OpenQuestions(ledger, SOURCE, imported.ABILITIES, open_rows)
                questions.record(open_rows.assign(signal=signal, direction=1.0, probability=0.5))
        return from_ledger(ledger.lines(), SOURCE, imported.ABILITIES, *read(final)), ledger.length


def resolved(rows):
    return [row | {"return": 0.01} for row in rows]


def test_dropping_one_of_two_headlines_is_counted_and_leaves_the_other_live():
    first, second = headline("A", "early"), headline("A", "later")
    for kept, signal in ((first, 1), (second, 2)):
        live, _ = judged([[first], [first, second]], resolved([kept]))
        assert (live.answers["signal"].tolist(), live.counts) == ([signal], LiveCounts(dropped=1))


def test_a_question_that_is_reworded_and_asked_again_has_no_live_answer():
    first, second = headline("A", "one wording"), headline("A", "another")
    live, _ = judged([[first], [second]], resolved([second]))
    assert (len(live.answers), live.counts) == (0, LiveCounts(reworded=1, repeated=1))


def test_a_blank_gives_way_to_the_first_timely_signal_even_with_other_wording():
    first, second = headline("A", "one wording"), headline("A", "another")
    live, lines = judged([[first]] * 5, resolved([first]), blank=[0, 1, 3])
    assert (live.answers["signal"].tolist(), live.counts, lines) == ([3], LiveCounts(), 2)
    live, _ = judged([[first], [second]], resolved([second]), blank=[0])
    assert (live.answers["signal"].tolist(), live.counts) == ([2], LiveCounts())


def test_a_blank_stands_against_a_late_signal():
    row = headline("A", "news", deadline=f"{day(5)} 00:30")
    live, _ = judged([[row], [row]], resolved([row]), blank=[0])
    assert (live.answers["signal"].isna().tolist(), live.counts) == ([True], LiveCounts(repeated=1))


def test_a_deadline_that_is_moved_to_before_the_answer_leaves_it_missing():
    live, _ = judged([[headline("A", "news")]], resolved([headline("A", "news", deadline=f"{day(4)} 12:00")]))
    assert (len(live.answers), live.counts.missing) == (0, 1)


def test_todays_open_rows_are_not_overdue_though_yesterdays_ended_today():
    rows = [*resolved([headline("A", "old", 4, outcome_date=str(day(5)))]), headline("A", "new")]
    assert judged([rows], rows)[0].counts == LiveCounts(open=1)
    assert judged([rows], [*rows, *resolved([headline("B", "new")])])[0].counts == LiveCounts(open=1, overdue=1)


SOME_ROWS = st.lists(
    st.tuples(st.sampled_from("AB"), st.sampled_from("xyz"), st.integers(4, 6)), min_size=1, unique=True
).map(lambda drawn: [headline(*each) for each in drawn])


@given(st.lists(SOME_ROWS, min_size=1, max_size=3), SOME_ROWS, st.integers(1, 5))
def test_every_line_is_scored_or_counted_once_whatever_is_done_to_the_rows(mornings, final, known):
    live, lines = judged(mornings, resolved(final[:known]) + final[known:])
    assert len(live.answers) + sum(astuple(live.counts)) - live.counts.overdue == lines
