"""Each figure of a model's analysis, against alphalens, a sum by hand or a known truth."""

import datetime as dt
import warnings
from dataclasses import replace
from functools import partial

import msgspec
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recall_pipeline.analysis.blend import CleanSignal
from recall_pipeline.analysis.exposures import Exposures
from recall_pipeline.analysis.past_returns import LAST, SPANS, known_returns, past_returns
from recall_pipeline.metrics.backtest import Backtest
from recall_pipeline.metrics.panel import Panel
from recall_pipeline.results.analysis import analyse
from recall_pipeline.results.analysis_types import Analysis
from recall_pipeline.stats.periods import ALWAYS, Period
from recall_pipeline.stats.timeline import Timeline
from recall_pipeline_tests.simulations import analysis_trials as trials
from recall_pipeline_tests.simulations.shapes import HISTORY, QUESTIONS, SHAPES, Shape, Study, random_shape
from recall_pipeline_tests.simulations.trials import rates

FIRST_DAY = np.datetime64("2020-01-01")


def analysis_of(panel, signal, period=ALWAYS, cost_bps=0, columns=None, groups=None, probability=None):
    backtest = Backtest(panel, signal, np.ones(len(panel), bool), cost_bps, probability)
    names = [str(number) for number in range(panel.subjects.max() + 1)]
    return analyse(CleanSignal(backtest, period), Exposures.of(panel, pd.DataFrame(columns), groups), names, fewest=1)


def panel_of(subjects, entries, held, returns):
    dates, returns = FIRST_DAY + np.array(entries), np.array(returns, float)
    directions = np.where(returns > 0, 1, -1).astype(np.int8)
    return Panel(Timeline.of_days(dates, directions, dates + np.array(held), np.array(subjects)), directions, returns)


def test_the_tables_are_alphalens_s():
    from alphalens import performance, utils

    study = Study(Shape(days=110, subjects=23), 0)
    rows = study.rows.assign(
        date=lambda rows: rows["date"] - pd.Timedelta(weeks=9),  # Across a new year.
        factor=study.skilled(0.2),
        group=np.array(list("abc"))[study.subject % 3],
    )
    rows.loc[study.random.random(len(rows)) < 0.1, "factor"] = np.nan
    dates = rows["date"].to_numpy("M8[D]")
    panel = replace(study.panel, timeline=Timeline.of_days(dates, study.panel.directions, None, study.subject + 1))
    cutoff = dt.date(2014, 11, 12)
    ours = analysis_of(panel, rows["factor"].to_numpy(), Period(cutoff), columns=rows[["group"]], groups="group")

    theirs = rows[rows["date"] > pd.Timestamp(cutoff)].rename(columns={"subject": "asset", "return": "1D"})
    theirs = theirs.set_index(["date", "asset"])[["1D", "factor", "group"]].dropna()
    theirs["factor_quantile"] = utils.quantize_factor(theirs)
    by_quantile = performance.mean_return_by_quantile(theirs)[0]["1D"]
    by_group = performance.mean_information_coefficient(theirs, by_group=True)["1D"]
    by_year = performance.mean_information_coefficient(theirs, by_time="YE")["1D"]
    assert {each.number: each.outcome.value for each in ours.quantiles} == pytest.approx(by_quantile.to_dict())
    assert {each.name: each.ic.value for each in ours.groups} == pytest.approx(by_group.to_dict())
    assert [each.ic.value for each in ours.steadiness.years] == pytest.approx(by_year.tolist())
    assert len(by_year) == 2
    rolling = performance.factor_information_coefficient(theirs)["1D"].dropna().rolling(ours.steadiness.window).mean()
    found = {pd.Timestamp(each.last): each.ic.value for each in ours.steadiness.rolling}
    assert list(found.values()) == pytest.approx(rolling[list(found)].tolist())
    assert len(found) > 20


@given(
    st.lists(
        st.tuples(st.integers(1, 2), st.integers(0, 40) | st.integers(360, 380), st.integers(0, 9), st.integers(-9, 9)),
        min_size=1,
        max_size=25,
    )
)
def test_a_past_return_counts_only_once_its_exit_has_passed(rows):
    found = known_returns(panel_of(*zip(*rows, strict=True)))
    for number, (subject, entry, _, _) in enumerate(rows):
        # A row that is left on its own day is known just after that day's entries.
        known = [(start + (held or 0.5), value) for other, start, held, value in rows if other == subject]
        known = [(exit_, value) for exit_, value in known if exit_ <= entry]
        latest = max((exit_ for exit_, _ in known), default=None)
        expected = {LAST: [value for exit_, value in known if exit_ == latest]}
        expected |= {span: [value for exit_, value in known if exit_ > entry - days] for span, days in SPANS.items()}
        for span, values in expected.items():
            assert found[span][number] == pytest.approx(np.mean(values) if values else np.nan, nan_ok=True)


@given(st.integers(0, 10**6))
def test_no_past_return_changes_with_an_outcome_that_is_still_open(seed):
    study = Study(replace(random_shape(seed), days=30, subjects=3, yes_no=False), seed)
    panel, timeline = study.panel, study.panel.timeline
    now = study.random.choice(timeline.entries)
    other = replace(panel, returns=np.where(timeline.exits > now, study.noise(), panel.returns))
    for before, after in zip(known_returns(panel).values(), known_returns(other).values(), strict=True):
        assert before[timeline.entries <= now] == pytest.approx(after[timeline.entries <= now], abs=1e-9, nan_ok=True)


def test_monthly_returns_have_no_past_week_or_month_of_their_own():
    starts = (np.arange("2020-01", "2024-02", dtype="M8[M]").astype("M8[D]") - FIRST_DAY).astype(int)
    panel = panel_of([1] * 48, starts[:-1], np.diff(starts), np.random.default_rng(0).normal(size=48))
    assert list(past_returns(panel)) == [LAST, "the past year"]


@pytest.mark.parametrize("trial", [trials.sector_bet, trials.factor_copy, trials.flag_of_a_factor])
def test_a_sector_bet_or_a_copied_factor_has_no_residual_edge(trial):
    found = rates(lambda seed: trials.on_shape(trial, replace(trials.STOCKS, days=120, subjects=40), seed), 100)
    assert found["edge shown"] > 0.9
    assert found["residual edge shown"] <= 0.05


def test_on_sparse_news_a_sector_bet_has_no_residual_ic_and_a_stock_picker_keeps_its_own():
    bet, picker = (rates(partial(trials.sparse_news_with_groups, what), 20) for what in ("sectors", "stocks"))
    assert min(bet["IC"], picker["IC"], picker["residual IC"]) > 0.15
    assert abs(bet["residual IC"]) < 0.05  # Three standard errors.


def test_a_copy_of_a_strong_factor_s_extremes_loses_most_of_its_ic():
    # Both ends of the factor do well, so a straight line takes out nothing.
    study = Study(Shape(days=250, subjects=60), 0)
    size = np.exp(study.skilled(0.3))
    raw, residual = trials.ics(study.panel, np.log(size) + study.noise(), {"surprise": size * np.sign(study.noise())})
    assert abs(residual.value) < raw.value / 4


def test_timing_a_factor_is_no_residual_edge():
    study = Study(Shape(days=250, subjects=60), 0)
    sizes = study.random.standard_normal(60)[study.subject]
    paid = np.sign(
        np.bincount(study.bar, sizes * (study.returns - study.panel.timeline.moment_means(study.returns)[study.bar]))
    )
    raw, residual = trials.ics(study.panel, paid[study.bar] * sizes + study.noise(), {"size": sizes})
    assert raw.value > 0.05
    assert abs(residual.value) < 0.02


def test_a_stock_picker_keeps_its_ic():
    found = rates(lambda seed: trials.on_shape(trials.stock_picker, trials.STOCKS, seed), 10)
    assert found["residual IC"] > 0.9 * found["IC"] > 0.03


@pytest.mark.parametrize("subjects", [1, 30])
def test_reversal_is_taken_out_and_named_with_no_factor_given(subjects):
    shape, residuals = Shape(days=6000 // subjects, subjects=subjects), []
    for seed in range(5):
        shocks = np.random.default_rng(seed).normal(0, 0.02, (HISTORY + shape.days + 2, subjects))
        study = Study(shape, seed, shocks[1:] - 0.2 * shocks[:-1])
        found = analysis_of(study.panel, study.fade() + 0.01 * study.noise())
        assert found.steadiness.decay[0].ic.lo > 0.1
        assert found.resemblances[0].name == LAST
        assert found.resemblances[0].correlation.hi < -0.8
        residuals.append(found.residual.ic.value)
    assert abs(np.mean(residuals)) < 0.02  # Three standard errors.


def test_minus_the_price_gains_no_edge_from_taking_out_momentum():
    def deviations(seed):
        study = Study(SHAPES["One series held for 10 days"], seed)
        residual = trials.ics(study.panel, study.price_level())[1]
        return residual.value / residual.variance**0.5

    # With loadings from the whole period, the mean is 0.75.
    assert np.mean([deviations(seed) for seed in range(100)]) < 0.5


def test_a_sector_tilt_resembles_its_groups():
    study = Study(Shape(days=60), 0)
    columns = {"value": study.noise(), "sector": study.sectors[study.subject]}
    tilted, random = (
        analysis_of(study.panel, signal, columns=columns, groups="sector").resemblances
        for signal in (study.sector_tilt(), study.noise())
    )
    assert tilted[0].name == "sector"
    assert tilted[0].correlation.lo > 0.7
    assert all(abs(each.correlation.value) < 0.2 for each in random)


@pytest.mark.parametrize(("subjects", "horizon"), [(30, 1), (30, 4), (1, 1)])
def test_the_decay_finds_the_step_that_a_signal_foresees(subjects, horizon):
    study = Study(Shape(days=9000 // subjects, subjects=subjects, horizons=(horizon,)), 0)
    ends = [np.minimum(study.bar + lag * horizon, study.shape.days) for lag in (2, 3)]
    decay = analysis_of(study.panel, study.change(study.levels, *ends) + 0.05 * study.noise()).steadiness.decay
    assert [each.lag for each in decay] == [0, 1, 2, 3, 5, 10]
    assert [each.lag for each in decay if abs(each.ic.value) > 0.15] == [2]


def test_at_its_break_even_cost_a_portfolio_earns_nothing():
    study = Study(Shape(days=120, horizons=(3,)), 0)
    signal, columns = study.skilled(0.2), {"sector": study.sectors[study.subject]}
    free = analysis_of(study.panel, signal, columns=columns, groups="sector")
    charged = analysis_of(study.panel, signal, cost_bps=free.costs.breakeven_bps.value).costs
    gross = Backtest(study.panel, signal).performance(ALWAYS)
    assert charged.net_return.value == pytest.approx(0, abs=1e-9)
    assert charged.gross_sharpe.value == pytest.approx(gross.sharpe.value)
    assert charged.gross_return.value == pytest.approx(gross.annual_return)
    assert free.legs.long.value + free.legs.short.value == pytest.approx(gross.annual_return)
    assert sum(group.contribution.value for group in free.groups) == pytest.approx(gross.annual_return)


def test_a_rising_market_is_in_neither_leg():
    study = Study(Shape(days=120, drift=0.5), 0)
    legs = analysis_of(study.panel, study.noise()).legs
    assert abs(legs.long.value) < 0.15 and abs(legs.short.value) < 0.15  # The market earns 250% a year.


def test_a_model_that_is_always_long_has_no_lead_over_buy_and_hold():
    study = Study(Shape(days=1000, subjects=1, drift=0.15), 0)
    book = Backtest(study.panel, 2.33 + study.noise()).performance(ALWAYS)
    held = book.buy_and_hold
    assert held.sharpe.value == pytest.approx(study.returns.mean() / study.returns.std() * 261**0.5, rel=0.01)
    assert held.long_share == pytest.approx(0.99, abs=0.01)
    assert held.lead.lo < 0 < held.lead.hi < book.sharpe.lo


def test_the_best_few_subjects_are_scored_without_hindsight():
    def of_best(seed):
        study = Study(Shape(days=60, subjects=40), seed)
        return analysis_of(study.panel, study.noise()).concentration.ic_of_best.value

    assert abs(np.mean([of_best(seed) for seed in range(20)])) < 0.05  # With hindsight it is 0.2.
    study = Study(Shape(), 0)
    found = analysis_of(study.panel, np.where(study.subject < 2, study.skilled(0.8), study.noise())).concentration
    assert set(found.best[:2]) == {"1", "2"}
    assert found.ic_of_others.hi < found.ic_of_best.lo
    assert found.share.lo > 5 / 30


def test_the_brier_scores_and_the_bins_by_hand():
    study = Study(QUESTIONS, 0)
    happened = study.panel.directions > 0
    stated = np.where(study.skilled(0.3) > 0, 0.9, 0.1)
    found = analysis_of(study.panel, 2 * stated - 1, probability=stated).reliability
    assert found.brier.value == pytest.approx(np.mean((stated - happened) ** 2))
    assert found.base_brier.value == pytest.approx(happened.var())
    assert found.excess.lo > 0
    assert [each.stated for each in found.bins] == pytest.approx([0.1, 0.9])
    assert [each.happened.value for each in found.bins] == [happened[stated == p].mean() for p in (0.1, 0.9)]


@pytest.mark.parametrize("shape", SHAPES)
def test_no_figure_depends_on_an_exposed_answer(shape):
    study = Study(replace(SHAPES[shape], days=SHAPES[shape].days // 2), 0)
    cutoff = np.sort(study.panel.timeline.dates)[len(study.bar) // 4]
    # The last exposed positions are traded out of on clean dates, and a lone bet's size follows its rank among them.
    signal, columns = study.noise(), {"value": study.noise(), "sector": study.sectors[study.subject]}
    honest, cheat = (
        analysis_of(study.panel, each, Period(cutoff.item()), columns=columns, groups="sector")
        for each in (signal, np.where(study.panel.timeline.dates <= cutoff, study.returns * 50, signal))
    )
    for part in ("steadiness", "residual", "resemblances", "quantiles", "concentration"):
        assert getattr(honest, part) == getattr(cheat, part)
    if honest.costs:
        assert abs(honest.costs.gross_sharpe.value - cheat.costs.gross_sharpe.value) < 0.2


@pytest.mark.parametrize("seed", range(30))
def test_any_rows_give_figures_that_can_be_stored(seed):
    study = Study(replace(random_shape(seed), days=(3, 40, 90)[seed % 3]), seed)
    rows, blank = study.rows, study.random.random((3, len(study.bar))) < 0.15
    if seed % 4 == 0:
        rows = rows.assign(**{name: rows[name].mask(blank[0]) for name in ("date", "entry_time", "return")})
    if seed % 7 == 0:
        rows = rows.assign(subject="")
    signal = (
        study.noise(),
        np.ones(len(rows)),
        np.sign(study.noise()),
        study.sectors[study.subject] * 1.0,
        study.momentum(),
    )
    columns = {
        "value": np.where(blank[1], np.nan, study.noise()),
        "constant": np.ones(len(rows)),
        "sector": study.subject if seed % 2 else study.sectors[study.subject],
    }
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        answers = np.where(blank[2], np.nan, signal[seed % 5])
        stated = 1 / (1 + np.exp(-answers))
        found = analysis_of(Panel.of(rows), answers, ALWAYS, 5, columns, "sector", stated)
    assert msgspec.json.decode(msgspec.json.encode(found), type=Analysis | None) == found
