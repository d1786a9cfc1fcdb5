import datetime as dt
import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recall_pipeline.metrics.accuracy import accuracy_gap
from recall_pipeline.metrics.backtest import Backtest
from recall_pipeline.metrics.brier import brier
from recall_pipeline.metrics.panel import Panel
from recall_pipeline.stats.periods import ALWAYS, Period
from recall_pipeline.stats.timeline import Timeline
from recall_pipeline_tests.simulations.simulation import Design, World

STOCKS = World(Design(dates=60, subjects=12, days_apart=1, market=0.3, drift=0.1), 0)


def panel_of(days, returns, held, subjects=1):
    dates, returns = np.array(days, "datetime64[D]").repeat(subjects), np.ravel(returns).astype(float)
    directions = np.sign(returns).astype(np.int8)
    names = np.tile(np.arange(1, subjects + 1), len(days))
    return Panel(Timeline.of_days(dates, directions, dates + held, names), directions, returns)


def test_the_ic_and_the_portfolio_are_alphalens_s():
    from alphalens import performance

    signal = STOCKS.honest(0.2).round(1)  # With ties, and with rows unanswered.
    signal[STOCKS.random.random(len(signal)) < 0.1] = np.nan
    index = pd.MultiIndex.from_arrays([pd.to_datetime(STOCKS.timeline.dates), STOCKS.subject], names=["date", "asset"])
    theirs = pd.DataFrame({"1D": STOCKS.panel.returns, "factor": signal}, index).dropna()
    ours = Backtest(STOCKS.panel, signal)
    assert ours.ic(ALWAYS).values == pytest.approx(performance.factor_information_coefficient(theirs)["1D"].to_numpy())
    theirs["factor"] = theirs["factor"].groupby("date").rank()
    assert ours.track(ALWAYS).returns == pytest.approx(performance.factor_returns(theirs)["1D"].to_numpy())


def test_a_monthly_sharpe_by_hand():
    # The positions earn 2%, 1%, -1%, 0 and 3%: a mean of 1%, and a deviation of √2.5 %.
    months = ["2023-01-31", "2023-02-28", "2023-03-31", "2023-04-30", "2023-06-01"]
    found = Backtest(panel_of(months, [0.02, -0.01, -0.01, 0.05, 0.03], 28), np.array([0.3, -2, 1, 0, 1])).performance(
        ALWAYS
    )
    assert found.sharpe.value == pytest.approx(math.sqrt(12 / 2.5), rel=0.005)
    assert found.annual_return == pytest.approx(0.12, rel=0.01)
    # The short position that earned 1% has shrunk to 0.99 of a capital of 1.01 when it is reversed.
    assert (found.drawdown, found.turnover) == pytest.approx((0.01, (1 + 2 + (1 + 0.99 / 1.01) + 1 + 1) / 5))


def test_an_overlapping_sharpe_by_hand():
    # Weekly rows held for four weeks: 13.04 holdings a year, each with a mean of 2% and a deviation of √(8/7) %.
    weeks = np.datetime64("2024-01-05") + 7 * np.arange(8)
    found = Backtest(panel_of(weeks, [0.03, 0.01] * 4, 28), np.ones(8)).performance(ALWAYS)
    assert found.sharpe.value == pytest.approx(2 / math.sqrt(8 / 7) * math.sqrt(365.25 / 28))
    assert found.annual_return == pytest.approx(0.02 * 365.25 / 28)
    assert found.turnover == 0.5  # Four quarters are opened, and then only renewed.


def test_costs_are_charged_on_what_changes_hands():
    days = np.datetime64("2024-01-01") + np.arange(3)
    panel = panel_of(days, np.tile([-0.02, -0.01, 0, 0.01, 0.02], 3), 1, subjects=5)
    signal = np.array([1, 2, 3, 4, 5] * 2 + [5, 4, 3, 2, 1], float)
    # The weights are (-2, -1, 0, 1, 2) / 6: opened, restored after they drift, and then reversed.
    weights = np.array([-2, -1, 0, 1, 2]) / 6
    drifted = weights * np.array([0.98, 0.99, 1, 1.01, 1.02]) / (1 + 0.1 / 6)
    restored, reversed_ = np.abs(weights - drifted).sum(), np.abs(weights + drifted).sum()
    assert Backtest(panel, signal, cost_bps=10).track(ALWAYS).returns == pytest.approx(
        [0.1 / 6 - 0.001, 0.1 / 6 - 0.001 * restored, -0.1 / 6 - 0.001 * reversed_]
    )


def test_a_long_position_needs_no_trade_to_stay_whole_and_a_short_one_does():
    panel = panel_of(np.datetime64("2024-01-01") + np.arange(3), [0.2, -0.25, 0], 1)
    long, short = (Backtest(panel, np.full(3, side)).track(ALWAYS).traded for side in (1.0, -1.0))
    assert long == pytest.approx([1, 0, 0])
    # After a rise of 20%, a short of 1.2 stands against a capital of 0.8.
    assert short == pytest.approx([1, 1.2 / 0.8 - 1, 1 - 0.75 / 1.25])


@pytest.mark.parametrize("late_share", [0.2, 0.8])
def test_a_monthly_bet_that_ends_a_day_or_two_late_keeps_its_whole_capital(late_share):
    draw, months = np.random.default_rng(0), np.arange("2010-01", "2020-02", dtype="M8[M]").astype("M8[D]")
    starts, returns = np.busday_offset(months, 0, "forward"), draw.normal(0.01, 0.04, 120)
    ends = np.busday_offset(starts[1:], 2 * (draw.random(120) < late_share))
    book = Backtest(panel_of(starts[:-1], returns, (ends - starts[:-1]).astype(int)), np.ones(120))
    assert (book.track(ALWAYS).shares == 1).all()
    assert book.sharpe(ALWAYS).estimate.value == pytest.approx(returns.mean() / returns.std(ddof=1) * 12**0.5, rel=0.01)


@pytest.mark.parametrize("world", [STOCKS, World(Design(dates=80, drift=0.5), 0)], ids=["across", "over time"])
@given(st.floats(-5, 5), st.floats(0.1, 10))
def test_no_lean_or_scale_changes_the_ic(world, lean, scale):
    signal = world.forecaster.backtest.signal
    ic, moved, constant = (
        Backtest(world.panel, each).ic(ALWAYS).estimate for each in (signal, lean + scale * signal, lean + 0 * signal)
    )
    assert moved.value == pytest.approx(ic.value)
    assert constant.interval().lo < constant.value == 0


def test_timing_is_skill_that_the_cross_section_leaves_out():
    market = STOCKS.timeline.moment_means(STOCKS.panel.returns)[STOCKS.step]
    timer = Backtest(STOCKS.panel, market)
    assert timer.ic(ALWAYS).estimate.value == 0
    assert timer.timing(ALWAYS).estimate.value > 0.85


def test_subjects_that_share_an_outcome_are_no_cross_section():
    assert Backtest(STOCKS.panel, STOCKS.news).is_across_subjects()
    shared = World(Design(dates=20, subjects=12), 0)
    assert not Backtest(shared.panel, shared.noise()).is_across_subjects()


def test_a_model_on_one_of_a_panel_s_subjects_is_scored_as_if_alone():
    one = STOCKS.subject == 0
    alone = Backtest(panel_of(STOCKS.timeline.days, STOCKS.panel.returns[one], 1), STOCKS.news[one])
    among = Backtest(STOCKS.panel, np.where(one, STOCKS.news, np.nan))
    assert among.ic(ALWAYS).estimate.value == alone.ic(ALWAYS).estimate.value > 0.8
    assert among.performance(ALWAYS).annual_return == alone.performance(ALWAYS).annual_return


def test_a_few_picks_among_blanks_are_positions():
    best = STOCKS.panel.outcome_ranks > 3
    picks, zeros = (Backtest(STOCKS.panel, np.where(best, 1, rest), np.ones(len(best), bool)) for rest in (np.nan, 0))
    assert picks.ic(ALWAYS).estimate == zeros.ic(ALWAYS).estimate
    assert picks.ic(ALWAYS).estimate.value > 0.7


def test_one_missing_return_changes_little():
    lacking = replace(STOCKS.panel, returns=np.r_[np.nan, STOCKS.panel.returns[1:]])
    assert Backtest(lacking, STOCKS.news).ic(ALWAYS).estimate.value > 0.99


def test_overlap_is_seen_where_each_date_s_outcomes_are_balanced():
    world = World(Design(dates=250, subjects=20, market=0.3, horizon=10), 0)
    timeline = Timeline.of_days(world.timeline.dates, np.sign(world.panel.outcome_ranks), subjects=world.subject + 1)
    assert timeline.horizon in range(7, 12)


def test_a_period_with_no_rows_has_no_measure():
    backtest, never = Backtest(STOCKS.panel, STOCKS.news), Period(dt.date(2100, 1, 1))
    assert (backtest.ic(never).estimate.freedom, backtest.performance(never)) == (0, None)


def test_a_brier_score_by_hand():
    panel = panel_of(np.datetime64("2024-01-01") + np.arange(4), [1, -1, 1, 0], 1)
    found = brier(panel, np.array([0.9, 0.3, np.nan, 0.2]), np.ones(4, bool))
    assert found.estimate.value == pytest.approx((0.01 + 0.09 + 0.25) / 3)


def test_a_rising_past_is_no_gap_for_a_model_that_always_says_up():
    panel = panel_of(np.datetime64("2020-01-03") + 7 * np.arange(400), [1, 1, 1, -1] * 50 + [1, -1, -1, -1] * 50, 7)
    assert accuracy_gap(panel, np.ones(400), np.arange(400) < 200, np.arange(400) >= 200).value == pytest.approx(0)
