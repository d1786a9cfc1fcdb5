import datetime as dt
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import ndtr

from recall_pipeline.memory.cutoff import find_cutoff
from recall_pipeline.memory.masking import check_mask
from recall_pipeline.memory.recall_sampling import ask_recall_questions
from recall_pipeline.metrics.backtest import Backtest
from recall_pipeline.mia.link import Evaluated, link_test
from recall_pipeline.mia.scoring import Corpora
from recall_pipeline_tests.simulations.simulation import Design, World


def memory_of(world, *models):
    return world.judge(models).memory[models[0].id]


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.floats(0.2, 1), st.sampled_from([150, 250, 350]))
def test_no_verdict_is_milder_beside_a_copy_or_another_that_may_have_seen_the_rows(seed, share, declared):
    world = World(Design(named=False), seed)
    signal, other = (world.cheating(world.remembered(250, share)) for _ in range(2))
    model = world.model("m", 250, signal)
    company = [world.model("copy", 0, signal), world.model("twin", 250, signal), world.model("other", declared, other)]
    assert memory_of(world, model, *company) == memory_of(world, model)


@pytest.mark.parametrize("skill", [0, 0.2])
def test_a_cheat_that_claims_to_be_older_than_every_row_clears_nobody(skill):
    def still_suspect(world):
        models = [world.model(str(at), at, world.cheating(world.remembered(120), skill)) for at in (120, 0)]
        return world.judge(models).memory["120"].verdict == "suspect"

    assert all(still_suspect(World(Design(named=False), seed)) for seed in range(10))


@pytest.mark.parametrize(("clean", "leaked"), [(11, 6), (24, 22), (24, 2)])
def test_a_leak_into_a_few_clean_months_moves_the_cutoff(clean, leaked):
    def moves(world):
        return world.model("m", 36, world.cheating(world.remembered(36 + leaked))).cutoff.cutoff >= world.day(
            36 + leaked
        )

    design = Design(dates=36 + clean, subjects=50, days_apart=30, market=0.3, named=False)
    assert sum(moves(World(design, seed)) for seed in range(10)) >= 8


def test_an_edge_that_never_falls_clears_nobody_and_benches_a_model_that_recalls():
    world = World(Design(dates=300), 0)
    until_declared = np.where(world.step < 150, world.panel.returns, 0)
    silent, caught = (
        world.model(name, 150, world.news, each) for name, each in (("a", 0 * world.news), ("b", until_declared))
    )
    found = world.judge([silent, caught])
    assert (found.memory["a"].verdict, found.memory["b"].verdict, found.unranked["b"][0]) == (
        "untested",
        "remembers",
        "waiting",
    )


def test_only_a_control_that_shows_the_same_fall_clears_a_suspect():
    world = World(Design(dates=700, easier_until=350, easier_by=0.4, forecaster_skill=0, named=False), 0)
    model = world.model("m", 350, world.honest(0.2))
    assert memory_of(world, model).verdict == "suspect"
    assert memory_of(world, model, world.model("coin", 0, world.honest(0))).verdict == "suspect"
    found = world.judge([model, world.model("old", 0, world.honest(0.2))])
    assert (found.memory["m"].signs, found.memory["m"].inflation.control) == ([], "old")
    # The older model's fall accuses nobody, and still moves its own cutoff.
    assert not found.memory["old"].signs
    assert found.memory["old"].cutoff > world.day(350)


@settings(max_examples=40)
@given(st.integers(0, 10**6), st.sampled_from([24, 60, 400]), st.booleans(), st.floats(0, 0.3))
def test_no_sign_needs_a_tight_bound_and_intervals_that_hold_zero(seed, dates, named, share):
    world = World(Design(dates=dates, named=named), seed)
    found = memory_of(world, world.model("m", dates // 2, world.cheating(world.remembered(dates // 2, share))))
    if found.verdict == "no sign":
        intervals = [found.inflation.ic.excess, *([found.recall_exposed.correlation] if named else [])]
        assert all(each.lo <= 0 for each in [*intervals, found.inflation.points] if each)
        ic, recall = found.inflation.ic, found.recall_exposed.correlation if named else None
        assert ic.excess.hi <= max(ic.exposed / 2, 0.02) or recall.hi <= 0.3
    assert found.verdict != "no sign" or dates > 24


def test_a_cutoff_before_every_row_needs_no_test():
    world = World(Design(dates=40, named=False), 0)
    found = memory_of(world, world.model("m", 0, world.honest(0.2)))
    assert (found.verdict, "can't have seen them" in found.reason) == ("no sign", True)


def test_unknown_to_everything_proves_nothing():
    world = World(Design(dates=200), 0)
    assert memory_of(world, world.model("m", 200, world.honest(0), np.zeros(200))).verdict == "untested"


def test_a_trend_that_anyone_could_know_is_no_memory():
    world = World(Design(dates=300), 0)
    trend = np.linspace(0.04, -0.04, 300)
    world.panel.returns[:] += trend
    world.panel.directions[:] = np.sign(world.panel.returns)
    assert np.corrcoef(trend, world.panel.returns)[0, 1] > 0.7
    assert "recall" not in memory_of(world, world.model("m", 250, world.honest(0), trend)).signs


def test_the_end_of_memory_stays_as_rows_are_added_and_needs_an_end():
    ends = []
    for dates in (200, 230, 400, 900):
        world = World(Design(dates=900, returns=False), 0)
        recall = np.where(world.step < 200, world.panel.directions, np.where(world.step < dates, 0, np.nan))
        ends.append(world.model("m", 260, world.honest(0), recall).cutoff)
    assert all("recall" in found.signs and found.cutoff == found.declared for found in ends)
    assert ends[0].end is None
    assert ends[1].end.date == ends[2].end.date == ends[3].end.date
    assert abs(ends[1].end.date - world.day(200)) <= dt.timedelta(days=21)


@pytest.mark.parametrize(("subjects", "dates"), [(1, 900), (2, 300), (6, 117), (40, 100), (700, 1)])
def test_the_whole_budget_is_spent_once_and_little_moves_with_a_new_date(subjects, dates):
    world = World(Design(dates=dates + 1, subjects=subjects, market=0.3), 0)
    sampling_keys, answers, rounds = world.random.random(len(world.step)), world.guesses(), []
    for count in (dates * subjects, (dates + 1) * subjects):
        rounds.append(asked := [])
        ask = lambda places, asked=asked: asked.extend(places) or answers[places]  # noqa: E731
        ask_recall_questions(world.panel, np.arange(count), sampling_keys[:count], world.day(dates // 2 + 1), 200, ask)
    assert len(rounds[0]) == len(set(rounds[0])) == 200
    assert dates == 1 or len(set(rounds[1]) - set(rounds[0])) <= 10


def test_what_a_mask_leaks_is_named_and_such_a_model_has_no_provisional_place():
    world = World(Design(), 0)
    cheating = world.cheating(world.remembered(250))
    model, blind, truth = (
        Backtest(world.panel, cheating),
        Backtest(world.panel, world.noise()),
        np.tile([1.0, -1.0], 20),
    )

    def leaks(masked=blind, picks=0.9 + 0 * truth, p=None):
        return check_mask(model, masked, world.day(250), {"year": (picks, truth)}, p).leaks

    assert check_mask(model, model, world.day(500), {}, None).status == "unchecked"
    assert leaks() == leaks(p=world.noise()) == []
    assert leaks(picks=0.9 + truth / 100) == ["it can pick the year from the masked prompt"]
    assert leaks(p=world.noise() + (world.step < 250)) == ["the masked prompts still look memorised to its calibrator"]
    assert leaks(masked=model) == ["its edge on masked rows still falls at its cutoff"]

    everything = world.cheating(world.remembered(478))
    waiting = {"leaky": everything, "tight": world.honest(0.2)}
    found = world.judge([world.model(name, 478, everything, masked=masked) for name, masked in waiting.items()])
    assert (found.leaderboard, [place.model for place in found.provisional.places]) == (None, ["tight"])


def test_the_link_firms_up_with_the_share_of_familiar_rows_that_are_known():
    def link_of(share, seed):
        world = World(Design(named=False, forecaster_skill=0), seed)
        taught = world.remembered(250, 0.5)
        signal, p = world.cheating(taught & world.remembered(250, share)), taught + world.noise() / 10
        rows = Evaluated(world.panel, world.day(250), p, p, signal, world.forecaster.backtest.signal)
        return link_test(rows)[2]

    none, some, whole = (Counter(link_of(share, seed) for seed in range(40)) for share in (0, 0.45, 1))
    assert none["none"] >= 36
    assert none["shown"] + none["likely"] <= 1
    assert set(some) == {"none", "faint", "likely", "shown"}
    assert whole["shown"] >= 38


@pytest.mark.parametrize(
    ("link", "verdict"), [("none", "no sign"), ("faint", "untested"), ("likely", "suspect"), ("shown", "remembers")]
)
def test_each_grade_of_link_has_its_verdict(link, verdict):
    worlds = [World(Design(dates=3000, days_apart=2, named=False), seed) for seed in range(10)]
    found = [memory_of(world, world.model("m", 1500, world.honest(0.4), link=link)) for world in worlds]
    assert sum(memory.verdict == verdict for memory in found) >= 8


def test_a_model_with_no_edge_is_not_cleared_by_a_bound_far_above_its_ic():
    world = World(Design(dates=120, named=False), 0)
    found = memory_of(world, world.model("m", 60, world.honest(0)))
    assert (found.verdict, "an inflation of" in found.reason) == ("untested", True)


def test_a_suspect_s_edge_falls_and_its_memory_has_no_date():
    world = World(Design(dates=800, named=False), 0)
    found = memory_of(world, world.model("m", 200, world.cheating(world.remembered(400))))
    assert (found.verdict, found.end) == ("suspect", None)
    assert found.falls_at.lo <= world.day(401) <= found.falls_at.hi + dt.timedelta(days=7)


def test_one_lucky_bold_probability_is_no_sign():
    world = World(Design(dates=400, returns=False, named=False), 0)
    probability = world.random.choice([0.49, 0.51], 400)
    probability[200] = 0.5 + 0.45 * world.panel.directions[200]
    model = world.model("m", 200, 2 * probability - 1, probability=probability)
    assert (model.signs, model.cutoff.cutoff) == ([], world.day(200))


def test_a_leak_that_only_makes_probabilities_surer_is_a_fall():
    world = World(Design(dates=3000, days_apart=2, returns=False, named=False), 0)
    honest = ndtr(0.5 * world.honest(0.6))
    # The order of the probabilities is kept, so the IC can't see it.
    leaked = np.where(world.step < 1500, honest, 0.5 + (honest - 0.5) / 3)
    found = [world.model("m", 1500, 2 * each - 1, probability=each).signs for each in (honest, leaked)]
    assert (found, world.model("m", 1500, 2 * leaked - 1).signs) == ([[], ["fall"]], [])


def test_rows_in_the_margin_of_a_moved_cutoff_are_not_taken_as_seen():
    world = World(Design(dates=500, returns=False), 0)
    recall = np.where(world.step < 300, world.panel.directions, 0)
    found = world.model("m", 200, world.honest(0), recall).cutoff
    assert world.day(280) < found.seen_until <= world.day(301) < world.day(345) < found.cutoff
    rows = pd.DataFrame({"arm": "forecast", "row_id": np.arange(500).astype(str)})
    corpora = Corpora.at(found.seen_until, found.cutoff, world.timeline, rows["row_id"], rows, rows, rows)
    assert corpora.memorized["row_id"].astype(int).max() < 300 < 345 < corpora.controls["row_id"].astype(int).min()


def test_recall_of_the_row_that_spans_the_cutoff_moves_nothing():
    world = World(Design(dates=200), 0)
    found = world.model("m", 100, world.honest(0), np.where(world.step < 100, world.panel.returns, 0)).cutoff
    assert (found.signs, found.cutoff) == (["recall"], found.declared)


@pytest.mark.parametrize(
    ("early", "between", "is_clean"),
    [("guess", "guess", True), ("guess", "unasked", False), ("guess", "unknown", False), ("true", "unknown", True)],
)
def test_rows_before_a_model_s_release_are_clean_only_where_recall_was_tested(early, between, is_clean):
    world = World(Design(dates=200), 0)
    answers = {"guess": world.guesses(), "true": world.panel.returns, "unknown": 0, "unasked": np.nan}
    recalled = np.where(world.step < 100, answers[early], answers[between])
    model, forecaster = Backtest(world.panel, world.honest(0)), world.forecaster.backtest
    found = find_cutoff(model, recalled, forecaster, world.day(100), released=world.day(130))
    assert found.cutoff == world.day(100 if is_clean else 130)


def test_the_masked_leaderboard_holds_the_leaders_beside_a_model_with_no_clean_row():
    world = World(Design(), 0)
    cutoffs = {"old": 100, "new": 500}
    models = [world.model(name, at, world.honest(0.3), masked=world.honest(0.3)) for name, at in cutoffs.items()]
    assert {place.model: place.rows for place in world.judge(models).provisional.places} == {"old": 500, "new": 500}


@pytest.mark.parametrize("live_days", [150, 20])
def test_a_cutoff_is_moved_no_further_than_the_answers_that_are_not_live(live_days):
    world = World(Design(dates=400, subjects=30, days_apart=1, market=0.3, named=False), 0)
    model = world.model("m", 0, world.honest(0.3) * (world.step < 250) + world.noise())
    assert model.cutoff.cutoff > world.day(400)
    as_live = model.with_live((world.step >= 250) & (world.step < 250 + live_days))
    # Answers that were given after their outcomes may have leaked, whenever the live ones began.
    assert as_live.cutoff.cutoff == (world.day(250) if live_days == 150 else model.cutoff.cutoff)
    assert as_live.signs == ["late-fall"]


def test_lucky_timing_after_a_true_cutoff_is_not_credited_with_the_memory_before_it():
    def is_moved(seed):
        world = World(Design(dates=300, subjects=10, market=0.5, forecaster_skill=0), seed)
        market = world.timeline.moment_means(world.news)[world.step]
        picks = np.where(world.step < 100, world.news - market, 0)
        signal = picks + np.where(world.step < 112, 2 * market, 0) + world.noise(0.5)
        return world.model("m", 100, signal).cutoff.cutoff > world.day(100)

    assert sum(map(is_moved, range(20))) <= 3  # Without the rule, most are.
