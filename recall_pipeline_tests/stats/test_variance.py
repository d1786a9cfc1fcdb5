"""Our variance of a mean beside statsmodels', where the two should agree."""

import numpy as np
import pytest
from statsmodels.regression.linear_model import OLS

from recall_pipeline.stats.timeline import Timeline

FIRST_DAY = np.datetime64("2000-01-07")


def our_variance(values, steps, horizon=1):
    dates = FIRST_DAY + 7 * steps
    timeline = Timeline.of_days(dates, np.sign(values), dates + 7 * horizon)
    return timeline.dependence.variance_of_sum(values, np.arange(len(values))).value / len(values) ** 2


def their_variance(values, kind, **options):
    return OLS(values, np.ones(len(values))).fit(cov_type=kind, cov_kwds=options).bse[0] ** 2


def moving_sums(draw, length, horizon):
    return np.convolve(draw.normal(size=length + horizon - 1), np.ones(horizon), "valid")


def test_without_overlap_it_is_the_variance_clustered_by_date():
    draw, steps = np.random.default_rng(0), np.arange(100).repeat(6)
    values = draw.normal(size=100)[steps] + draw.normal(size=600)
    assert our_variance(values, steps) == pytest.approx(their_variance(values, "cluster", groups=steps))


@pytest.mark.parametrize("horizon", [1, 5, 20])
def test_on_a_long_series_it_agrees_with_newey_west_and_the_truth(horizon):
    """With ten horizons of lags, Newey-West is about 3% low. The mean of 40 series has an error of up to 4%."""
    draw, steps = np.random.default_rng(horizon), np.arange(5000)
    series = [moving_sums(draw, len(steps), horizon) for _ in range(40)]
    ours = np.mean([our_variance(each, steps, horizon) for each in series])
    theirs = np.mean([their_variance(each, "HAC", maxlags=10 * horizon) for each in series])
    assert ours == pytest.approx(theirs, rel=0.15)
    assert ours == pytest.approx(horizon**2 / len(steps), rel=0.15)


def test_on_a_short_overlapping_series_it_is_not_too_small_as_newey_west_is():
    draw, steps, horizon = np.random.default_rng(0), np.arange(250), 20
    series = [moving_sums(draw, len(steps), horizon) for _ in range(200)]
    weights_in_the_mean = np.convolve(np.ones(len(steps)), np.ones(horizon)) / len(steps)
    truth = weights_in_the_mean @ weights_in_the_mean
    assert np.mean([their_variance(each, "HAC", maxlags=horizon) for each in series]) < 0.7 * truth
    assert np.mean([our_variance(each, steps, horizon) for each in series]) > 0.85 * truth
