import math
import zlib
from dataclasses import astuple
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from recall_pipeline import compute_mia_features
from recall_pipeline.backends.protocol import Tokens
from recall_pipeline.mia.tokens import scored_tokens
from recall_pipeline.tables.date_words import date_spans


def items(logprobs, top=(-0.5, -1.5)):
    return [SimpleNamespace(token="x", logprob=v, top_logprobs=[{"logprob": t} for t in top]) for v in logprobs]


def test_features_worked_by_hand():
    top = (math.log(0.6), math.log(0.2))  # Renormalised, 3/4 and 1/4.
    mean, deviation = 0.75 * top[0] + 0.25 * top[1], math.sqrt(3 / 16) * math.log(3)
    found = compute_mia_features("héllo", items([-1, -2, -9], top), items([-4, -6]))
    size = len(zlib.compress("héllo".encode(), 9))
    assert astuple(found) == pytest.approx((4, -9, (-9 - mean) / deviation, 12 / size, -1))


def test_each_token_is_bounded_where_a_model_is_sure_and_wrong():
    found = compute_mia_features("t", items([-99] + [0] * 9, (0, -29)))
    assert (found.loss, found.min_k, found.min_k_pp) == pytest.approx((3, -15, -15), abs=1e-3)


@pytest.mark.parametrize(("count", "lowest"), [(1, 1), (9, 1), (10, 2), (14, 2), (15, 3)])
def test_the_lowest_fifth_is_rounded_down(count, lowest):
    found = compute_mia_features("t", items([-n for n in range(count)]), None)
    assert found.min_k == pytest.approx(-(count - 1) + (lowest - 1) / 2)
    assert found.ref_delta is None


@pytest.mark.parametrize("logprobs", [[], [math.nan]])
def test_nothing_to_score_is_an_error(logprobs):
    with pytest.raises(ValueError, match=r"no tokens|not a number"):
        compute_mia_features("", items(logprobs), None)


@given(st.lists(st.floats(max_value=0, allow_nan=False), min_size=1))
def test_features_are_bounded_and_ignore_order(logprobs):
    found = compute_mia_features("t", items(logprobs), items(logprobs))
    assert -30 <= found.min_k <= -found.loss + 1e-9 <= 1e-9
    assert astuple(compute_mia_features("t", items(logprobs[::-1]), items(logprobs))) == pytest.approx(
        astuple(found), abs=1e-9
    )


@pytest.mark.parametrize("date", ["2019-03-08", "8 March 2019", "Mar 8, 2019", "03/08/2019", "Q1 2019", "2019"])
def test_a_date_is_found_whole(date):
    assert date_spans(f"Up to {date}: 124.57") == [(6, 6 + len(date))]


@pytest.mark.parametrize("text", ["closed at 2019.50", "$2000", "prices may rise", "1.2019", "up 2000%"])
def test_a_number_is_no_date(text):
    assert date_spans(text) == []


def test_only_the_text_is_scored_and_never_its_dates():
    tokens = Tokens.of_pieces(["Say", ":", " in", " 20", "19", " up", "?"], [-1, -2, -3, -4, -5, -6, -7], [[-1]] * 7)
    assert scored_tokens(tokens, "in 2019 up").logprobs == [-3, -6]
