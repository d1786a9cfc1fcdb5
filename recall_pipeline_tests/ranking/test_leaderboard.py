from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recall_pipeline.ranking.comparison import PairedTest, more_dates_to_decide
from recall_pipeline.ranking.leaderboard import rank
from recall_pipeline.stats.estimates import Estimate
from recall_pipeline.stats.periods import ALWAYS
from recall_pipeline_tests.simulations.simulation import Design, World

WORLD = World(Design(dates=600, named=False), 0)
TARGETS = WORLD.panel.directions.astype(float)


def right_on(share):
    """On exactly that share of every hundred rows. Hits that came in regular runs would rightly widen the intervals."""
    turns = np.random.default_rng(0).permuted(np.tile(np.arange(100), (6, 1)), axis=1).ravel()
    return np.where(turns < 100 * share, TARGETS, -TARGETS)


def board_of(signals, after=0, measure="ic", world=WORLD):
    models = [
        world.model(name, after, signal, probability=0.5 + 0.3 * np.sign(signal)) for name, signal in signals.items()
    ]
    return rank(models, measure)


@pytest.mark.parametrize("measure", ["ic", "timing", "accuracy", "sharpe", "brier"])
def test_a_clear_winner_a_tie_and_the_baseline(measure):
    board = board_of({"b": right_on(0.5), "a": right_on(0.9), "c": right_on(0.5)}, 100, measure)
    assert (board.rows, board.dates) == (500, 500)
    assert [(p.model, p.accuracy.value, p.beats_baseline, p.tied_with) for p in board.places] == [
        ("a", 0.9, True, []),
        ("b", 0.5, False, ["c"]),
        ("c", 0.5, False, ["b"]),
    ]
    assert board.baseline.value == max((TARGETS[100:] == side).mean() for side in (1, -1))
    assert 0 < board.detectable_edge < (2 if measure == "sharpe" else 0.2)


def test_an_unanswered_row_is_wrong():
    model = WORLD.model("a", 0, np.where(np.arange(600) % 10 == 0, np.nan, TARGETS))
    model.backtest.asked = np.ones(600, bool)
    assert rank([model], "accuracy").places[0].accuracy.value == 0.9


def test_abstaining_when_unsure_beats_a_coin():
    signals = {"choosy": right_on(0.7) * (np.arange(600) // 10 % 3 == 0), "coin": np.sign(WORLD.noise())}
    first = board_of(signals).places[0]
    assert (first.model, first.beats_baseline) == ("choosy", True)
    assert board_of(signals, measure="accuracy").places[0].model == "coin"


def test_a_bull_has_no_edge_in_sharpe_on_one_rising_series():
    (place,) = board_of({"bull": np.ones(400)}, 0, "sharpe", World(Design(dates=400, drift=0.3, named=False), 0)).places
    assert place.score.lo > 0
    assert not place.beats_baseline


@settings(max_examples=10)
@given(st.integers(0, 1000))
def test_exposed_rows_never_move_the_ranking(seed):
    honest = {"a": right_on(0.6), "b": right_on(0.5)}
    changed = {"a": honest["a"], "b": np.r_[np.random.default_rng(seed).normal(0, 9, 300), honest["b"][300:]]}
    assert board_of(changed, 300) == board_of(honest, 300)


def test_the_detectable_edge_is_found_four_times_in_five():
    worlds = [World(Design(dates=400, named=False), seed) for seed in range(150)]
    edge = board_of({"a": worlds[0].noise()}, world=worlds[0]).detectable_edge
    # A rank correlation is about 0.95 of the plain one.
    boards = [board_of({"a": world.honest(edge / 0.95)}, world=world) for world in worlds]
    assert 0.7 <= np.mean([board.places[0].beats_baseline for board in boards]) <= 0.92


def test_models_with_no_row_in_common_are_not_compared():
    early, late = (
        np.where((np.arange(600) < 300) == side, right_on(share), np.nan) for side, share in ((1, 0.9), (0, 0.5))
    )
    first, second = board_of({"late": late, "early": early}).places
    assert (first.model, first.tied_with, first.not_compared, first.has_stopped) == ("early", [], ["late"], True)
    assert (first.rows, first.last, second.has_stopped) == (300, WORLD.timeline.days[299].item(), False)


STOCKS = World(Design(dates=300, subjects=40, days_apart=1, market=0.3, named=False, forecaster_skill=0), 0)


def test_a_newcomer_changes_nothing_of_an_older_model_s_place():
    old, new = STOCKS.model("old", 0, STOCKS.honest(0.1)), STOCKS.model("new", 270, STOCKS.honest(0.08))
    alone, (first, second) = rank([old]).places[0], (board := rank([old, new])).places
    assert (first.score, first.rows, first.beats_baseline, second.dates) == (alone.score, 12_000, True, 30)
    (challenge,) = board.challenges
    assert (challenge.newcomer, challenge.leader, challenge.dates, challenge.standing) == (
        "new",
        "old",
        30,
        "undecided",
    )
    assert challenge.more_dates > 0


@pytest.mark.parametrize(("gap", "years", "is_given"), [(0.01, 1, True), (0.01, 20, False), (0.0003, 1, False)])
def test_no_number_of_dates_is_given_that_would_take_over_ten_years(gap, years, is_given):
    test = PairedTest(Estimate(gap, 0.007**2, 249), rows=12_500, dates=250, years=years)
    # A power of 80% needs the gap to be 2.81 standard errors.
    expected = pytest.approx(250 * (2.81 * 0.007 / gap) ** 2 - 250, rel=0.01) if is_given else None
    assert more_dates_to_decide(test, 0.025) == expected


def test_a_current_model_behind_one_that_stopped_is_ranked_and_cleared():
    stopped = STOCKS.model("stopped", 0, np.where(STOCKS.step < 150, STOCKS.honest(0.2), np.nan))
    current = STOCKS.model("current", 150, np.where(STOCKS.step >= 150, STOCKS.honest(0.1), np.nan))
    found = STOCKS.judge([stopped, current])
    first, second = found.leaderboard.with_an_edge
    assert (first.has_stopped, second.model, second.has_stopped, second.beaten_by) == (True, "current", False, [])
    assert found.memory["current"].verdict == "no sign"
    # A race that asked it only those rows has shown nothing about the others.
    assert STOCKS.judge([replace(current, was_raced=True)]).memory["current"].verdict == "untested"


def test_the_winner_on_shared_rows_stands_above_a_model_with_an_easier_past():
    faded = np.where(STOCKS.step < 150, STOCKS.honest(0.4), STOCKS.honest(0))
    old = replace(STOCKS.model("old", 0, faded), cutoff=STOCKS.model("any", 0, STOCKS.honest(0)).cutoff)
    first, second = rank([old, STOCKS.model("new", 150, STOCKS.honest(0.12))]).places
    assert (first.model, second.beaten_by) == ("new", ["new"])
    assert second.score.lo > first.score.lo


def test_easier_subjects_make_no_model_the_better_of_two_copies():
    signal = np.where(STOCKS.subject < 20, STOCKS.honest(0.3), STOCKS.honest(0))
    signals = {"all": signal, "easy": np.where(STOCKS.subject < 20, signal, np.nan)}
    first, second = board_of(signals, world=STOCKS).places
    assert first.score.lo > second.score.hi
    assert (first.tied_with, second.beaten_by) == (["all"], [])


def test_the_correction_counts_every_entrant():
    model = STOCKS.model("m", 0, STOCKS.honest(0.03))
    p = model.backtest.ic(ALWAYS).estimate.p_positive
    assert [rank([model], entrants=int(n * 0.025 / p)).places[0].beats_baseline for n in (0.9, 1.1)] == [True, False]
