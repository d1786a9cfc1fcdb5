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


@pytest.mark.parametrize("count", [1000, pytest.param(10_000, marks=pytest.mark.slow)])
def test_no_generated_reply_gets_a_wrong_signal_and_nine_in_ten_are_read(count):
    results = [(case, reader(case.form).read(case.reply).signal) for case in cases(count, seed=0)]
    assert [(case, found) for case, found in results if found is not None and not is_right(found, case.signal)] == []
    meant = [found for case, found in results if case.signal is not None]
    assert sum(found is not None for found in meant) >= 0.9 * len(meant)
