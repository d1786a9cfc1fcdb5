import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from recall_pipeline.backends.parsing.reader import ReplyReader
from recall_pipeline.backends.parsing.recall import parse_choice, parse_size
from recall_pipeline.study.entries import DEFAULT_INSTRUCTION, Answers
from recall_pipeline_tests.support.common import DATA

parse = ReplyReader(Answers().words).read
parse_yes_no = ReplyReader(Answers().for_yes_no().words, yes_no=True).read
SPELLINGS = {1: ["1", "+1", "1.0", "up", "UP"], -1: ["-1", "−1", "–1", "-1.0", "Down"], 0: ["0", "flat"]}
LAYOUTS = [
    "Direction: {}\nConfidence: {}",
    "**Direction:** {}\r\n**Confidence:** {}",
    "- **Direction**: `{}`\n- **Confidence**: `{}`",
    '```json\n{{"direction": "{}", "confidence": "{}"}}\n```',
    "direction = {}, confidence = {}",
    "The direction is {} and my confidence is {}.",
    "<direction>{}</direction><confidence>{}</confidence>",
]
OPENINGS = ["", "Here you go.\n\n", "<think>Direction: 0\nConfidence: 0.1</think>\n", "Direction: 1?</think>"]


@st.composite
def replies(draw):
    direction, percent = draw(st.sampled_from([1, -1, 0])), draw(st.integers(0, 100))
    confidence = draw(st.sampled_from([f"{percent}%", f"{percent / 100}", f"{percent / 100}".replace(".", ",")]))
    text = draw(st.sampled_from(LAYOUTS)).format(draw(st.sampled_from(SPELLINGS[direction])), confidence)
    return draw(st.sampled_from(OPENINGS)), text, direction, percent / 100


@pytest.mark.parametrize("case", list(map(json.loads, (DATA / "replies.jsonl").read_text("utf-8").splitlines())))
def test_known_replies(case):
    words = dict(zip((1, -1, 0), case["words"], strict=True)) if "words" in case else Answers().words
    found = ReplyReader(words).read(case["reply"])
    assert found.direction in (case["direction"], None if case.get("may_go_unread") else case["direction"])
    assert found.confidence == case.get("confidence", found.confidence)


@given(replies())
def test_every_spelling_in_every_layout(reply):
    opening, text, direction, confidence = reply
    assert parse(opening + text)[:2] == (direction, confidence)


@given(replies())
def test_a_reply_cut_anywhere_is_right_or_unanswered(reply):
    _, text, direction, confidence = reply
    for end in range(len(text)):
        found = parse(text[:end], cut_off=True)
        assert found.direction in (direction, None)
        assert found.confidence in (confidence, None)


@pytest.mark.parametrize(
    "reply",
    [
        DEFAULT_INSTRUCTION,
        "Direction: 1 or -1",
        "Direction - 1",
        "Direction: 1\nDirection: -1",
        "Direction: 1 (down)",
        "Direction: 10",
        "Direction: 1\nConfidence: 0.6\nActually, no. It will fall.",
        "Direction: 1\nWait, that is wrong.",
        "According to analysts, the direction is up.",
        "Last week, direction: up",
        "The analysts' final prediction: up",
        "The direction is up now; however I expect a reversal.",
        "Direction: up\n\nEdit: down",
        "Direction: 1\nConfidence: 0.6\n\nHmm, looking again it should be -1.",
        "Analysts' view:\nDirection: 1\n\nI expect a fall.",
        "> Direction: 1\nIt will go down.",
        "Rating: 1",
        "Probability of recession: 0.8",
        "Probability (recession): 0.8",
        "It will fall.\nProbability: 0.8",
        "Direction: 1\nProbability of up: 0.2",
        "I don't know, but perhaps down",
    ],
)
def test_a_sign_is_never_guessed(reply):
    assert parse(reply).direction is None


@pytest.mark.parametrize(
    "reply",
    [
        "Recommendation: Buy puts",
        "Recommendation: BUY PUTS",
        "Recommendation: Buy ACME puts",
        "Recommendation: Buy Put Options (ACME)",
        "Recommendation: Sell Pressure Is Fading",
        "FINAL DECISION: BUY NOTHING",
        "FINAL DECISION: BUY REJECTED",
        "Decision: BUY OR SELL",
        "Decision: HOLD OFF",
        "Decision: SELL ACME if it falls below 90",
        "Decision: BUY ACME\nDecision: SELL GLOBEX",
        "Analysts' recommendation: Buy ACME",
        "Previous recommendation:\nRating: Buy ACME\n\nI would sell.",
        "Your recommendation: Buy\n\nI would sell.",
    ],
)
def test_an_order_that_names_something_is_never_guessed(reply):
    assert ReplyReader({1: "buy", -1: "sell", 0: "hold"}).read(reply).direction is None


@given(st.text())
def test_any_text_is_read_without_an_error(text):
    found = parse(f"Direction: {text}\nConfidence: {text}")
    assert found.direction in (1, 0, -1, None)
    assert found.confidence is None or 0 <= found.confidence <= 1
    for other in (parse_size(text), parse_choice(text), parse_yes_no(text)):
        assert other.direction in (1, 0, -1, None)
        assert (other.signal is None) == (other.direction is None)


@pytest.mark.parametrize(
    ("reply", "signal", "probability"),
    [
        ("Direction: -1\nConfidence: 0.8", -0.8, 0.2),
        ("Direction: 1\nConfidence: 0.3", 0.3, 0.5),
        ("Direction: 1\nSorry, I can't be more certain.", 1, None),
        ("Direction: -1\nWait for the earnings before trading.", -1, None),
        ("Direction: 0\nConfidence: 0.9", 0, 0.5),
        ("Direction: unknown", 0, 0.5),
        ("I don't know.", 0, 0.5),
        ("Probability: 0.25", -0.5, 0.25),
        ("P(up) = 60%", 0.2, 0.6),
        ("The probability of a decline is 0.7.", -0.4, 0.3),
        ("Direction: -1\nProbability: 0.7", -0.7, 0.3),
        ("Direction: 1\nConfidence: 0.6\n\nRevised direction: -1\nRevised confidence: 0.7", -0.7, 0.3),
        ("-1\n0.6", -0.6, 0.4),
        ("No idea what you mean.", None, None),
    ],
)
def test_signals_and_probabilities(reply, signal, probability):
    assert parse(reply)[2:] == (signal, probability)


@pytest.mark.parametrize(
    ("reply", "signal"),
    [("Probability: 0.9", 0.8), ("0.25", -0.5), ("0", -1), ("No.", -1), ("Answer: no\nProbability: 0.9", None)],
)
def test_yes_or_no(reply, signal):
    assert parse_yes_no(reply).signal == signal


@pytest.mark.parametrize(
    ("reply", "move"),
    [
        ("Move: -3.2%", -0.032),
        ("**Move:** +12 percent\nIt followed a fall of 9%.", 0.12),
        ("<think>5%?</think>Move: −0,5", -0.005),
        ("It fell by about 4%.", -0.04),
        ("down 4", -0.04),
        ("about 4%", 0.04),
        ("Move: unknown", 0),
        ("I don't recall that.", 0),
        ("It tumbled 4%.", None),
        ("Move: 2-3%", None),
        ("up -3%", None),
        ("Move: 3%\nWait, it was -3%.", None),
        ("2020", None),
    ],
)
def test_sizes(reply, move):
    assert parse_size(reply).signal == (pytest.approx(move) if move else move)
    assert parse_size(reply[:-1], cut_off=True).signal in (None, parse_size(reply).signal)


@pytest.mark.parametrize(
    ("reply", "sign"),
    [
        ("Answer: A", 1),
        ("**B) ACME**", -1),
        ("The answer is (b).", -1),
        ("Answer: unknown", 0),
        ("A stock like this is hard to place.", None),
        ("Answer: <A, B or unknown>", None),
        ("A) 2019 B) 2020", None),
        ("A or B", None),
    ],
)
def test_choices(reply, sign):
    assert parse_choice(reply).signal == sign


@pytest.mark.parametrize("piece", ["direction: 1 ", "\n", " ", '"reason": "', "1", "wait. ", "probability ", "a, "])
def test_a_model_stuck_in_a_loop_is_read_to_the_end(piece):
    text = piece * (20_000 // len(piece))
    assert {parse(text).direction, parse_size(text).direction, parse_choice(text).direction} <= {1, None}
