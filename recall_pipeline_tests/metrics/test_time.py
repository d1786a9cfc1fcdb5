"""Every bet is judged at its own time, whatever the shape of the rows."""

import datetime as dt
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recall_pipeline.metrics.backtest import Backtest
from recall_pipeline.metrics.panel import Panel
from recall_pipeline.ranking.measures import scores
from recall_pipeline.stats.periods import ALWAYS, Period
from recall_pipeline_tests.simulations.shapes import SPARSE_NEWS, Shape, Study, random_shape

SEEDS = st.integers(0, 10**6)


def small_study(seed):
    study = Study(replace(random_shape(seed), days=30, yes_no=False), seed)
    signal = study.noise().round(1)
    signal[study.random.random(len(signal)) < 0.1] = np.nan
    return study, signal, np.ones(len(signal), bool)


@settings(max_examples=80)
@given(SEEDS, st.floats(0, 1))
def test_no_later_signal_changes_a_position(seed, share):
    study, signal, asked = small_study(seed)
    moment = study.rows["entry_time"].quantile(share, interpolation="lower")
    other = np.where(study.random.random(len(signal)) < 0.3, np.nan, 5 + study.noise())
    changed = np.where(study.rows["entry_time"] > moment, other, signal)
    first, second = (Backtest(study.panel, each, asked) for each in (signal, changed))
    earlier = study.panel.bets.timeline.entries <= moment
    np.testing.assert_array_equal(first.weights()[earlier], second.weights()[earlier])
    np.testing.assert_array_equal(first.track(ALWAYS).shares, second.track(ALWAYS).shares)


@settings(max_examples=40)
@given(SEEDS)
def test_the_order_of_the_rows_changes_no_figure(seed):
    study, signal, asked = small_study(seed)
    order = study.random.permutation(len(signal))
    shuffled = Panel.of(study.rows.iloc[order])
    first, second = Backtest(study.panel, signal, asked, 5), Backtest(shuffled, signal[order], asked, 5)
    for measure in (Backtest.ic, Backtest.timing, Backtest.sharpe):
        one, other = measure(first, ALWAYS).estimate, measure(second, ALWAYS).estimate
        assert (one.value, one.variance) == pytest.approx((other.value, other.variance))


@settings(max_examples=40)
@given(SEEDS)
def test_copies_of_rows_are_no_more_evidence(seed):
    study, signal, asked = small_study(seed)
    twice = Panel.of(pd.concat([study.rows] * 2))
    first, second = (
        scores(each, ALWAYS)
        for each in (Backtest(study.panel, signal, asked), Backtest(twice, np.tile(signal, 2), np.tile(asked, 2)))
    )
    assert (second.ic.lo, second.ic.hi, second.rows) == pytest.approx((first.ic.lo, first.ic.hi, 2 * first.rows))


def test_every_answered_row_counts_and_no_other():
    rows = Study(replace(SPARSE_NEWS, rows_a_day=0.5), 0).rows.drop_duplicates(["date", "subject"])
    number = np.arange(len(rows))
    signal = np.where(number % 7 == 0, np.nan, np.sin(number))
    panel = Panel.of(rows.assign(**{"return": rows["return"].mask(number % 50 == 1)}))
    found = scores(Backtest(panel, signal, np.ones(len(rows), bool)), ALWAYS)
    assert (found.rows, found.traded_rows) == (np.count_nonzero(number % 7 != 0), np.count_nonzero(number % 50 != 1))


def test_a_thin_date_counts_for_its_share_of_a_dense_panel():
    study = Study(Shape(days=40, subjects=50), 0)
    kept = (study.bar % 10 > 0) | (study.subject == 0)
    signal = np.where(study.bar % 10 > 0, 1, -1) * study.returns
    backtest = Backtest(Panel.of(study.rows[kept]), signal[kept])
    assert 0.99 < backtest.ic(ALWAYS).estimate.value < 1
    assert np.abs(backtest.weights()[study.bar[kept] % 10 == 0]).max() <= 2 / 50


def test_an_outcome_after_the_cutoff_has_no_part_in_the_figures_before_it():
    study, cutoff = Study(Shape(days=60, horizons=(1, 30)), 0), dt.date(2015, 3, 1)
    signal, late = study.noise(), study.rows["outcome_date"] > pd.Timestamp(cutoff)
    other = replace(study.panel, returns=np.where(late, signal, study.returns))
    first, second = (scores(Backtest(panel, signal), Period(until=cutoff)) for panel in (study.panel, other))
    assert (first.ic, first.portfolio, first.rows) == (second.ic, second.portfolio, (~late).sum())


def one_series(entries, exits, returns):
    entries, exits = np.array(entries, "M8[s]"), np.array(exits, "M8[s]")
    times = {"date": entries, "earliest": entries, "entry_time": entries, "outcome_date": exits, "exit_time": exits}
    outcomes = {"return": returns, "target_direction": np.sign(returns), "yes_no": False}
    rows = pd.DataFrame({**times, **outcomes, "subject": "S", "horizon": 0})
    return Backtest(Panel.of(rows), np.ones(len(rows)))


def test_trades_that_follow_each_other_compound_and_overlapping_ones_share_the_capital():
    hours = np.datetime64("2024-01-02T10") + np.arange(4)
    assert one_series(hours, hours + 1, [0.1] * 4).track(ALWAYS).equity[-1] == pytest.approx(1.1**4)
    assert one_series(hours, hours + 2, [0.1] * 4).track(ALWAYS).equity[-1] == pytest.approx(1.05**4)


def test_leaving_out_the_days_with_no_position_changes_nothing():
    days, draw = np.busday_offset("2024-01-01", np.arange(201)), np.random.default_rng(0)
    is_traded = np.r_[True, draw.random(198) < 0.3, True]
    returns = np.where(is_traded, draw.normal(0.01, 0.01, 200), 0)
    every, some = (
        one_series(days[:-1][rows], days[1:][rows], returns[rows]).performance(ALWAYS) for rows in (..., is_traded)
    )
    assert (some.annual_return, some.sharpe.value) == pytest.approx((every.annual_return, every.sharpe.value))


def test_events_on_different_subjects_spread_their_risk():
    """Against the Sharpe ratio of the same positions, marked to market each day."""
    study = Study(Shape(days=2000, subjects=400, rows_a_day=1.0, horizons=(10,), market=0, sector=0, drift=0.1), 0)
    backtest = Backtest(study.panel, np.ones(len(study.bar)))
    weights = 1 / np.bincount(study.bar)[study.bar]
    daily = sum(
        np.bincount(study.bar + day, weights * study.change(study.levels, study.bar + day, study.bar + day + 1), 2010)
        for day in range(10)
    )
    assert backtest.performance(ALWAYS).sharpe.value == pytest.approx(daily.mean() / daily.std() * 261**0.5, rel=0.15)
