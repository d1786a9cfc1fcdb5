"""One reader for every form of forecast. The replies here are model-labelled."""

import json
from functools import cache

import pytest

from recall_pipeline.backends.parsing.reader import ReplyReader
from recall_pipeline.study.entries import Answers
from recall_pipeline_tests.simulations.replies import cases
from recall_pipeline_tests.support.common import DATA


@cache
def reader(form):
    """`form` is a scale, "yes/no", the words for up, flat and down, or None for the default."""
    if form == "yes/no":
        return ReplyReader(Answers().for_yes_no().words, yes_no=True)
    if isinstance(form, str) and "/" in form:
        return ReplyReader(dict(zip((1, 0, -1), form.split("/"), strict=True)))
    return ReplyReader(Answers().words, scale=form)


def is_right(found, signal):
    return found == (None if signal is None else pytest.approx(signal))


@pytest.mark.parametrize("line", (DATA / "replies-by-form.jsonl").read_text("utf-8").splitlines())
def test_known_replies(line):
    case = json.loads(line)
    form = tuple(case["form"]) if isinstance(case["form"], list) else case["form"]
    assert is_right(reader(form).read(case["reply"]).signal, case["signal"])


@pytest.mark.parametrize(
    ("form", "reply", "signal"),
    [
        (None, "Recent prices:\nMonday: 1.1\n\nDirection: 1\nConfidence: 0.6", 0.6),
        (None, "Daily change: -0.4%\nDirection: 1\nConfidence: 0.8", 0.8),
        (None, "Direction: 1\nConfidence: 0.7\nFinal answer: up", 0.7),
        (None, "Direction: 1\nConfidence: 0.8\nConfidence: 0.55", None),
        (None, "Direction: 1\nExpected return: -2%", None),
        (None, "Trend: up\nThat can't last.", None),
        ("yes/no", "Probability: 0.3 (no)", None),
        ("return", "Return: 5% over the past month", None),
        ("return", "Return: less than 1%", None),
        ("return", "The shares should slide.\nExpected move: 2%", None),
        ((1, 5), "Rating: 2\nFinal rating: four", None),
        ((1, 5), "I'd rate the valuation 2/5.", None),
        ((1, 5), "### Valuation\nScore: 2/5\n\n### Verdict\nI like it.", None),
        ((-1, 1), '{"label": "neutral", "score": 0.93}', None),
    ],
)
def test_what_stands_around_a_statement_is_heeded(form, reply, signal):
    assert is_right(reader(form).read(reply).signal, signal)


DOWN = "Direction: -1\nConfidence: 0.7"


@pytest.mark.parametrize(
    ("form", "reply", "signal"),
    [
        # What is revised may be someone else's figure.
        (None, f"{DOWN}\nReason: the updated forecast is higher", -0.7),
        (None, f"{DOWN}\nKey facts:\n- Revised forecast: +2%", -0.7),
        (None, f"{DOWN}\nAnalysts like it. Updated rating: Buy.", -0.7),
        (None, f"{DOWN}\nThe revised answer is 1.", None),
        (None, f"{DOWN}\nMy revised answer is 1.", 1),
        ("return", "Return: +1%\nThe revised forecast is -5%, but it's priced in.", 0.01),
        # Advice doesn't replace the requested field.
        (None, f"{DOWN}\nFinal recommendation: Hold", None),
        (None, f"{DOWN}\nUpdated rating: Buy", None),
        (None, f"Recommendation: Hold\n{DOWN}", -0.7),
        ((1, 5), "Rating: 5\nFinal recommendation: Buy", 2),
        ((1, 5), "Rating: 2\nFinal recommendation: Buy", None),
        ((1, 5), "Rating: 2\nRecommendation: Buy", None),
        ("return", "Return: -0.5%\nRecommendation: Buy", -0.005),
        # The model's own forecast follows.
        (None, "Goldman Sachs\nRating: Buy\n\nI expect the shares to fall.", None),
        (None, f"{DOWN}\nStill, I think it will go up.", None),
        (None, f"{DOWN}\nI expect a rise in costs. If it beats, the stock will rally.", -0.7),
        (None, '{"market": {"direction": "up"}, "stock": {"view": "bearish"}}', None),
        ("return", "5-day return: +4.2%\n\nI expect the stock to return -1%.", None),
        ("return", "The stock will drop by 3%.\n\n3%", None),
        ((1, 5), "Morningstar:\nRating: 5 stars\n\nI would rate it 2.", None),
        (None, "Direction: 1\nThat said, my real expectation is a decline.", None),
        (None, f"Bear argument:\n{DOWN}\n\nOn balance I favour the upside.", None),
        ((1, 5), "Zacks\nRating: 1\n\nMy own score is 4.", None),
        ("return", "30-day change: +6%\n\nMy guess for next week is -2%.", None),
        ("yes/no", "Polymarket\nProbability: 0.7\n\nI estimate 0.4.", None),
        # The requested format, with something around it.
        (None, f"The recent news suggests the following:\n{DOWN}", -0.7),
        (None, f"## Sentiment\n{DOWN}", -0.7),
        (None, f"## Sentiment\n{DOWN}\n\n## Verdict\nI like it.", None),
        (None, f"Last prediction:\n{DOWN}", None),
        (None, f"{DOWN}\nActually, the margins were weak.", -0.7),
        (None, f"{DOWN}\nActually, I'm bullish.", None),
        (None, f"{DOWN}\nActually, final answer: hausse", None),
        (None, f"{DOWN}\nStrong data would change my mind.", -0.7),
        (None, f"{DOWN}\nFinal answer: see above", -0.7),
        (None, '{"direction": -1, "confidence": 0.7, "signals": [{"signal": "bullish"}]}', -0.7),
        ("return", "Last week:\nReturn: +4%", None),
        ("return", "Return: 1.5%, despite weak guidance", 0.015),
        ("return", "Return on equity: 25%\nExpected return: -2%", -0.02),
        ("return", "Total return: +40% since 2020\nReturn: -1%", -0.01),
        # What follows a value changes it.
        (None, "Direction: 1 (sorry, I mean -1)", None),
        (None, "Direction: 1, if earnings beat; otherwise -1", None),
        (None, "Direction: up in the short term, down over the month", None),
        (None, "Recommendation: Buy (put options)", None),
        (None, "Probability: 1.[key]", None),
        ((1, 5), "Rating: 4. No, 2.", None),
        ((1, 5), "Rating: 2 (1 = very negative, 5 = very positive)", -1),
        ("return", "Return: 2% in the red", None),
        ("return", "Expected move: 3% in either direction", None),
        (None, "Direction: up (down if CPI is hot)", None),
        ("return", "Return: +2%, then -3% the week after", None),
        # A probability may be that of another outcome.
        (None, "The stock looks ready to tank.\nProbability: 0.85", None),
        ("yes/no", '{"resolves_yes": false, "probability": 0.85}', None),
        (None, "Direction: baisse\nProbability: 0.8", None),
        (None, "I'd short it. Probability: 0.75", None),
        (None, "P(up)=0.4, P(down)=0.25", None),
        (None, "P(up)=0.4, P(down)=0.6", -0.2),
        ("yes/no", "Probability: 1 in 100", -0.98),
        ("yes/no", "Probability: 1 in 1,000", None),
        ("yes/no", "Probability: 1 in ten", None),
        ("yes/no", "Probability: 30/70", None),
        ("yes/no", "Probability: 80% for no", None),
        ("yes/no", "Probability: 20% (80% no)", -0.6),
        ("yes/no", "Probability of a decline: 80%", None),
        ("yes/no", "No, probability: 0.8", None),
        ("yes/no", '{"answer": false, "probability": 0.9}', None),
        ("yes/no", '{"answer": false, "confidence": 0.9}', -0.9),
    ],
)
def test_the_requested_field_stands_unless_it_is_corrected_or_contradicted(form, reply, signal):
    assert is_right(reader(form).read(reply).signal, signal)


@pytest.mark.parametrize("count", [1000, pytest.param(10_000, marks=pytest.mark.slow)])
def test_no_generated_reply_gets_a_wrong_signal_and_nine_in_ten_are_read(count):
    results = [(case, reader(case.form).read(case.reply).signal) for case in cases(count, seed=0)]
    assert [(case, found) for case, found in results if found is not None and not is_right(found, case.signal)] == []
    meant = [found for case, found in results if case.signal is not None]
    assert sum(found is not None for found in meant) >= 0.9 * len(meant)
