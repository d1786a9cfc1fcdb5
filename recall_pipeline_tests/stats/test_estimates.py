import datetime as dt

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest, norm, rankdata, ttest_ind
from sklearn.metrics import roc_auc_score

from recall_pipeline.mia.trust import auc_estimate
from recall_pipeline.stats.changepoint import step_down
from recall_pipeline.stats.estimates import Estimate, holm, wilson
from recall_pipeline.stats.ranks import centred_ranks, permutation_p, quantiles_so_far, unit_scale
from recall_pipeline.stats.score_series import ScoreSeries
from recall_pipeline.stats.timeline import Timeline


def weekly(targets, per_date=1):
    return Timeline.of_days(np.datetime64("2020-01-03") + 7 * (np.arange(len(targets)) // per_date), np.array(targets))


def test_holm_by_hand():
    assert holm([0.04, 0.01, 0.03, 0.5]) == pytest.approx([0.09, 0.04, 0.09, 0.5])


@given(st.integers(1, 500), st.floats(0, 1))
def test_wilson_is_scipy_s(size, share):
    hits = round(size * share)
    ours = wilson(hits / size, size, norm.ppf(0.975))
    assert (ours.lo, ours.hi) == pytest.approx(tuple(binomtest(hits, size).proportion_ci(method="wilson")), abs=1e-9)


def test_a_difference_is_welch_s():
    draw = np.random.default_rng(0)
    samples = draw.normal(1, 3, 12), draw.normal(0, 1, 30)
    first, second = (Estimate(x.mean(), x.var(ddof=1) / len(x), len(x) - 1) for x in samples)
    assert (first - second).p_nonzero == pytest.approx(ttest_ind(*samples, equal_var=False).pvalue)


@given(st.lists(st.tuples(st.sampled_from([-1, 0, 1]), st.booleans()), min_size=1), st.integers(1, 12))
def test_an_interval_holds_its_share(pairs, per_date):
    targets, hits = map(np.array, zip(*pairs, strict=True))
    found = weekly(targets, per_date).dependence.share(hits, np.ones(len(hits), bool))
    assert 0 <= found.lo <= found.value == hits.mean() <= found.hi <= 1


def test_twelve_copies_of_a_row_tell_no_more_than_one():
    targets = np.random.default_rng(0).choice([-1, 1], 76)
    single = weekly(targets).dependence.share(targets == 1, np.ones(76, bool))
    copies = weekly(targets.repeat(12), 12).dependence.share(targets.repeat(12) == 1, np.ones(912, bool))
    assert copies.hi - copies.lo == pytest.approx(single.hi - single.lo, rel=0.05)


def test_one_date_tells_nothing():
    found = weekly([1] * 99, 99).dependence.share(np.ones(99, bool), np.ones(99, bool))
    assert (found.lo, found.hi) == (0, 1)


def test_the_cutoff_day_itself_is_exposed():
    assert weekly([1, 1]).clean(dt.date(2020, 1, 3)).tolist() == [False, True]


def test_a_row_that_is_resolved_after_the_cutoff_is_neither_clean_nor_exposed():
    timeline, cutoff = weekly([1] * 4).with_horizon(2), dt.date(2020, 1, 17)
    assert timeline.exposed(cutoff).tolist() == [True, False, False, False]
    assert timeline.clean(cutoff).tolist() == [False, False, False, True]


def test_without_overlap_a_short_series_has_the_usual_standard_error():
    values = np.random.default_rng(0).normal(size=40)
    found = weekly([1] * 40).dependence.mean(values, np.arange(40))
    assert (found.variance, found.freedom) == pytest.approx((values.var(ddof=1) / 40, 39))


def test_overlap_widens_an_interval_only_where_the_terms_show_it():
    draw = np.random.default_rng(0)
    sums = np.lib.stride_tricks.sliding_window_view(draw.normal(size=(41, 1009)), 10, axis=1).sum(axis=2)
    timeline, rows = weekly(np.sign(sums[0])).with_horizon(10), np.arange(1000)
    lasting, fresh = (
        np.mean([timeline.dependence.mean(each, rows).variance for each in terms])
        for terms in (sums[1:], sums[1:] * draw.choice([-1, 1], (40, 1000)))
    )
    assert (lasting, fresh) == pytest.approx((100 / 1000, 10 / 1000), rel=0.25)


@given(st.lists(st.tuples(st.integers(-3, 3), st.integers(0, 300).map(lambda n: n % 3 * 150)), min_size=1))
def test_ranks_are_scipy_s_in_each_group(pairs):
    values, groups = map(np.array, zip(*pairs, strict=True))
    found = centred_ranks(values.astype(float), groups)
    for own in groups == np.unique(groups)[:, None]:
        assert found[own] == pytest.approx(rankdata(values[own]) - (own.sum() + 1) / 2)


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 2), st.integers(0, 6)), min_size=1))
def test_a_quantile_so_far_is_among_its_group_s_values_up_to_its_step(rows):
    values, groups, steps = map(np.array, zip(*rows, strict=True))
    known = [values[(groups == group) & (steps <= step)] for _, group, step in rows]
    expected = [np.sign(value - others).mean() / 2 for value, others in zip(values, known, strict=True)]
    assert quantiles_so_far(values.astype(float), groups, steps) == pytest.approx(expected)


def test_a_perfect_match_of_eight_signs_has_its_exact_chance():
    signs = unit_scale(np.repeat([1.0, -1.0], 4))
    assert permutation_p(signs, signs) == pytest.approx(1 / 70, rel=0.1)


def test_a_step_is_dated_and_noise_has_none():
    draws, timeline = np.random.default_rng(0).normal(size=(400, 300)), weekly([1] * 300)
    step = step_down(ScoreSeries(timeline, draws[0] + (np.arange(300) < 100), 1.0))
    assert step.p < 1e-6
    assert step.last.lo <= timeline.days[99].item() <= step.last.hi
    assert (
        np.mean(
            [bool((step := step_down(ScoreSeries(timeline, noise + 0.3, 1.0))) and step.p < 0.05) for noise in draws]
        )
        < 0.07
    )


@given(st.integers(0, 1000))
def test_the_auc_is_scikit_learn_s(seed):
    draw = np.random.default_rng(seed)
    p, positive = draw.integers(0, 9, 50) / 8, np.arange(50) < draw.integers(2, 48)
    assert auc_estimate(weekly([1] * 50), p, positive).value == pytest.approx(roc_auc_score(positive, p))
