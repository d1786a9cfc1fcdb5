from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recall_pipeline.ranking.judge import judge
from recall_pipeline.stats.estimates import ALPHA, Estimate
from recall_pipeline.stats.periods import ALWAYS
from recall_pipeline.stats.sequential import anytime_p_positive, boundary, sequence_interval
from recall_pipeline_tests.simulations.live_trials import STOCKS, entry_on, record_for
from recall_pipeline_tests.simulations.simulation import World, picker


def test_a_random_walk_seldom_ever_leaves_the_sequence_and_often_a_fixed_interval():
    days = np.arange(1, 2001)
    z = np.random.default_rng(0).standard_normal((2000, len(days))).cumsum(axis=1) / np.sqrt(days)
    assert 0.02 < (np.abs(z) > list(map(boundary, days))).any(axis=1).mean() < ALPHA
    assert (np.abs(z) > 1.96).any(axis=1).mean() > 0.4


@given(st.floats(-1, 1), st.floats(1e-5, 0.1), st.integers(1, 3000))
def test_the_sequence_holds_the_fixed_interval_and_agrees_with_its_p_value(value, variance, dates):
    estimate = Estimate(value, variance, min(dates - 1, 127))
    sequence, fixed = sequence_interval(estimate, dates), estimate.interval()
    assert sequence.lo <= fixed.lo <= fixed.hi <= sequence.hi
    assert (sequence.lo > 0) == (anytime_p_positive(estimate, dates) < ALPHA)


def test_a_lucky_day_shows_no_edge_on_the_leaderboard():
    """On the luckiest day of each record with no skill, a fixed-sample test often would."""
    shown = {"live": 0, "fixed": 0}
    for seed in range(40):
        world = World(replace(STOCKS, dates=200, subjects=10), seed)
        signal = world.noise(0)
        daily = entry_on(world, signal, 0, 200).backtest.ic(ALWAYS).values
        luckiest = 10 + int((daily.cumsum() / np.sqrt(np.arange(1, 201)))[9:].argmax())
        entry = entry_on(world, signal, 0, luckiest)
        forecaster = replace(world.forecaster, backtest=entry.backtest, directions=entry.directions)
        for name, model in (("live", entry), ("fixed", replace(entry, live=None))):
            shown[name] += judge([model], forecaster).leaderboard.places[0].beats_baseline
    assert shown["live"] <= 2 < shown["fixed"]


def test_a_backtest_s_edge_stays_shown_on_the_first_live_day():
    world = World(replace(STOCKS, dates=101), 0)
    signal = picker(world, 0.05)
    estimate = entry_on(world, signal, 0, 101).backtest.ic(ALWAYS).estimate
    # Just enough for a single look.
    signal = picker(World(replace(STOCKS, dates=101), 0), 0.05 - estimate.value + 2.6 * np.sqrt(estimate.variance))
    entry = entry_on(world, signal, 100, 1)
    assert anytime_p_positive(entry.backtest.ic(ALWAYS).estimate, 101) > ALPHA
    assert world.judge([entry]).leaderboard.places[0].beats_baseline


def test_live_rows_are_clean_and_a_remembered_backtest_is_not():
    world = World(replace(STOCKS, dates=120), 1)
    entry = entry_on(world, world.cheating(world.step < 80), 80, 40)
    entry = replace(entry, cutoff=replace(entry.cutoff, cutoff=world.day(500), declared=world.day(500)))
    place, record = world.judge([entry]).leaderboard.places[0], record_for(entry)
    assert (place.rows, place.beats_baseline) == (40 * 50, False)
    assert place.score.value == pytest.approx(record.ic.value)
    assert (record.is_below_backtest, record.backtest_is_clean) == (True, False)
