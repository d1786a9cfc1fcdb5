"""Ratings and expected returns from models that write their replies. The replies here are model-labelled."""

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recall_pipeline import InputError, open_model
from recall_pipeline.asking.questions import as_questions
from recall_pipeline.asking.runner import BackendRunner
from recall_pipeline.backends.parsing.reader import ReplyReader
from recall_pipeline.backends.protocol import Ask
from recall_pipeline.backends.registry import open_backend
from recall_pipeline.store import digest
from recall_pipeline.study.entries import DEFAULT_INSTRUCTION, Answers
from recall_pipeline.study.scales import scale_instruction
from recall_pipeline_tests.backends.hosted.hosted_support import ASK, answers, hosted, source_of
from recall_pipeline_tests.support.stand_in import Pretender


def reader(scale):
    return ReplyReader(Answers().words, scale=scale)


RATINGS = {
    "1": 1,
    "Rating: 1": 1,
    "4/5": 4,
    "4 out of 5": 4,
    "Rating: **4** (buy)": 4,
    "**Rating:** 4.5 / 5": 4.5,
    "Rating: <2>": 2,
    "Rating: 3,5": 3.5,
    "Rating (1-5): 2": 2,
    "Rating: Buy (4)": 4,
    "Rating: 5 - Strong Buy": 5,
    "4 (buy)": 4,
    "4 stars": 4,
    "Rating: 3-4": 3.5,
    "Rating: between 1 and 2": 1.5,
    '```json\n{"reasoning": "Rating: 1 would be harsh.", "rating": 4}\n```': 4,
    "<rating>2</rating>": 2,
    "### Rating\n\n4": 4,
    "<think>Rating: 5? No, 3 risks.</think>Rating: 2": 2,
    "1. Sales rose 5%.\n2. Debt fell.\n\nRating: 4": 4,
    "Sales rose 3% in 2 quarters.\n\n4": 4,
    "4. The outlook is good.": 4,
    "2\n\nMargins fell by 4 points.": 2,
    "I would rate this stock a 4 out of 5.": 4,
    "I'd give it a 2.": 2,
    "On a scale of 1 to 5, my rating is 4.": 4,
    "Analysts' rating: 5\nMy rating: 2": 2,
    "Growth score: 5\nValue score: 1\nOverall score: 3": 3,
    "Rating: 4\nConfidence: 0.8": 4,
    "Rating: 4\nFinal rating: 2": 2,
    "Rating: 4\nWait, I misread. Rating: 2": 2,
    "Strong sell": 1,
    "Rating: Hold": 3,
    "I don't know.": 3,
    # Off the scale, or on another one.
    "Rating: 0": None,
    "Rating: 6": None,
    "Rating: -4": None,
    "Rating: 4/10": None,
    "Rating: 4%": None,
    "Rating (1-10): 4": None,
    "On a scale of 1 to 10, I would rate it 4.": None,
    "Rating: 1 (strong buy)": None,
    "Direction: 1\nConfidence: 0.8": None,
    # Not one value, or not its own.
    "Rating: <1 to 5>": None,
    "Rating: 1 (strong sell) to 5 (strong buy)": None,
    "Rating: 2 or 4": None,
    "Rating: 2\nRating: 4": None,
    "Rating: 4\nActually, that is wrong.": None,
    "The previous rating was 4.": None,
    "The consensus rating is 4.": None,
    "I wouldn't give it a rating of 5.": None,
    "Rating: 3 factors matter": None,
    "Rating:\n1. Sales\n2. Debt": None,
    "1. Sales rose.": None,
    "Sales rose 4 times.": None,
    "": None,
}
RETURNS = {
    "+1.5%": 1.5,
    "-0,8 %": -0.8,
    "−2.25%": -2.25,
    "150 bps": 1.5,
    "Return: -25 basis points": -0.25,
    "Return: 1.5": 1.5,
    "Return: 0%": 0,
    "Expected return: **+3 percent**": 3,
    "Return: 1% to 2%": 1.5,
    "Return: 1-2%": 1.5,
    "Return: -1-2%": -1.5,
    "Return: -1% to +3%": 1,
    "Return: +1% ± 3%": 1,
    "Return: down 2%": -2,
    "Return: 2% decline": -2,
    "Return: a loss of about 2%": -2,
    "I expect a return of around -1.2% over the next week.": -1.2,
    "I expect it to fall by 3%.": -3,
    "Sales rose 12%. Last week's return: +4%\nReturn: -1%": -1,
    '{"expected_return": -0.4}': -0.4,
    "Return: 2% (down)": None,
    "Return: up -2%": None,
    "Return: 20%\nSign: Negative": None,
    "Return: - 2%": -2,
    "Return: (2%)": None,
    "Return - 2%": None,
    "Return: 1,500 bps": None,
    "Return: 4/5": None,
    "Return: <a signed percentage>": None,
    "Sales rose 12%.": None,
    "2019": None,
}


@pytest.mark.parametrize(("reply", "rating"), RATINGS.items())
def test_a_rating_is_centred_on_the_middle(reply, rating):
    assert reader((1, 5)).read(reply).signal == (None if rating is None else rating - 3)


@pytest.mark.parametrize(("reply", "percent"), RETURNS.items())
def test_a_return_becomes_a_fraction(reply, percent):
    assert reader("return").read(reply).signal == (None if percent is None else pytest.approx(percent / 100))


@pytest.mark.parametrize(("reply", "signal"), [("Rating: 1", None), ("1", None), ("Rating: 1\nSales fe", -4.5)])
def test_a_number_that_was_cut_off_is_not_read(reply, signal):
    assert reader((1, 10)).read(reply, True).signal == signal


NOISE = st.lists(
    st.sampled_from(
        [
            "Revenue rose 12% in Q3 2021.",
            "The analysts' rating is 2, and last year's return was -7%.",
            "1. Margins are 4.5 points lower.",
            "- Debt: 3.2 times earnings",
            "It closed at 41.20, down 1.5%.",
            "Confidence: 0.7",
        ]
    ),
    max_size=3,
).map("\n".join)
LAYOUTS = st.sampled_from(
    ["{}: {}", "**{}:** {}", "{}: **{}**", "- {} = {}", '{{"{}": "{}"}}', "Final {}: {}.", "My {} is {}.", "{}:\n{}"]
)


def reply_with(data, label, value):
    before, after, thought = (data.draw(NOISE) for _ in range(3))
    thinking = data.draw(st.sampled_from(["", f"<think>{thought}\n{label}: 1</think>"]))
    return f"{thinking}{before}\n{data.draw(LAYOUTS).format(label, value)}\n{after}"


@settings(max_examples=300)
@given(st.sampled_from([(1, 5), (1, 10), (0, 100), (-2, 2), (0, 1)]), st.integers(-10, 50), st.data())
def test_a_rating_is_found_among_other_numbers_unless_it_is_off_the_scale(scale, step, data):
    low, high = scale
    rating = round(low + (high - low) * step / 40, 6)
    number = f"{rating:g}".replace(".", data.draw(st.sampled_from(".,")))
    value = number + data.draw(st.sampled_from(["", f"/{high}", f" / {high}", f" out of {high}"]))
    expected = pytest.approx(rating - (low + high) / 2) if low <= rating <= high else None
    assert reader(scale).read(reply_with(data, "Rating", value)).signal == expected


@settings(max_examples=300)
@given(st.integers(-3000, 3000), st.data())
def test_a_return_is_found_among_other_numbers(bps, data):
    size, way = abs(bps) / 100, "down" if bps < 0 else "up"
    spellings = [f"{bps / 100:+}%", f"{bps / 100} %".replace(".", ","), f"{bps} bps", f"{way} {size} percent"]
    value = data.draw(st.sampled_from(spellings)).replace("-", data.draw(st.sampled_from("-−–")))
    assert reader("return").read(reply_with(data, "Return", value)).signal == pytest.approx(bps / 10_000)


@settings(max_examples=300)
@given(
    st.lists(st.sampled_from([*RATINGS, *RETURNS, *"0123456789-+.,/%() \n"]), max_size=8).map("".join), st.booleans()
)
def test_no_reply_gives_an_error_or_a_rating_off_the_scale(reply, cut_off):
    assert abs(reader((1, 5)).read(reply, cut_off).signal or 0) <= 2
    reader("return").read(reply, cut_off)


def test_forecasts_use_the_scale_and_the_tests_of_memory_keep_their_forms(server, tmp_path):
    server.models["m"] = Pretender(lambda prompt: {"recall": "Direction: 1", "choice": "B"}.get(prompt, "Rating: 1"))
    forms = {"forecast": "direction", "masked": "direction", "recall": "direction", "choice": "choice"}
    questions = pd.concat(
        as_questions(arm, pd.DataFrame({"row_id": ["a"], "date": pd.NaT, "prompt": arm, "text": ""}), form)
        for arm, form in forms.items()
    )
    model = hosted(server, tmp_path, {"scale": [1, 5]})
    assert BackendRunner(model).answers(questions.reset_index())["signal"].tolist() == [-2, -2, 1, -1]
    assert model.abilities().readable
    sent = {seen.prompt: seen.text.partition("\n\n")[2] for seen in server.seen}
    assert sent["forecast"] == sent["masked"] == scale_instruction((1, 5), False)
    assert sent["recall"] == DEFAULT_INSTRUCTION


def test_replies_to_the_study_s_own_instruction_are_read_again_and_not_bought_again(server, tmp_path):
    server.models["m"] = Pretender(lambda prompt: "1")
    own = {"answers": Answers(instruction="Rate it from 1 (sell) to 5 (buy).")}
    unscaled = source_of(server.provider()).model_copy(update=own)
    assert answers(open_backend(unscaled, tmp_path))[0].signal == 1
    server.seen.clear()
    scaled = source_of(server.provider(), scale=[1, 5]).model_copy(update=own)
    assert (answers(open_backend(scaled, tmp_path), Ask(ASK.prompts))[0].signal, server.seen) == (-2, [])
    assert scaled.identity() != unscaled.identity()


def test_what_is_in_stored_keys_and_hashes_stays_as_it_is():
    """A change here makes users buy replies again, or takes their live rows away."""
    table = {"base_url": "http://127.0.0.1:1/v1"}
    assert digest(source_of(table).identity())[:16] == "d27495d1338413a7"
    sources = [source_of(table, **scale) for scale in ({}, {"scale": [1, 5]}, {"scale": "return"})]
    assert (
        digest([each.for_rows(False, yes_no).wording() for each in sources for yes_no in (False, True)])[:16]
        == "a693baecc3ead753"
    )


@pytest.mark.parametrize("scale", [[5, 1], [3, 3], [1], [1, 3, 5], "stars", 5, ["1", "5"], [1, float("inf")]])
def test_a_bad_scale_is_refused(tmp_path, scale):
    with pytest.raises(InputError, match=r"`models\[1\].scale`: must .*\[1, 5\]"):
        open_model("org/any", cache=tmp_path, scale=scale)
