"""Small seeded runs of the trials in docs/error-rates.md.

A check fails if its count of errors would come about less than once in 1,000 runs at the stated rate. One design has
too few studies to show much, so like designs are pooled too, and each pool must be large enough to catch a rate of 10%.
"""

from functools import cache

import numpy as np
import pytest
from scipy.stats import binom

from recall_pipeline_tests.simulations import live_trials, shapes
from recall_pipeline_tests.simulations.trials import EASIER, HONEST_DESIGNS, TABLES

pytestmark = pytest.mark.xdist_group("error rates")
CHANCE_OF_A_FALSE_ALARM = 0.001
TRIALS = {(table, name): trial for table, trials in TABLES.items() for name, trial in trials.items()}
STEADY = [name for name, design in HONEST_DESIGNS.items() if design.easier_by != EASIER.easier_by]
# No test can tell this one from unrelated questions: see docs/error-rates.md.
SHAPES = [name for name in shapes.SHAPES if "hidden sectors" not in name]


@cache
def outcomes(table, name, studies):
    # Designs that shared their seeds would share their errors, and a pool of them would tell less than it seems to.
    first = 1000 * list(TRIALS).index((table, name))
    return [TRIALS[table, name](seed) for seed in range(first, first + studies)]


def errors(table, names, studies, outcome, wrong=True):
    """For each design, whether each of its studies had the wrong outcome."""
    return {
        name: [
            value == wrong
            for study in outcomes(table, name, studies)
            for key, value in study.items()
            if key.endswith(outcome)
        ]
        for name in names
    }


def most_errors(studies, rate):
    return binom.isf(CHANCE_OF_A_FALSE_ALARM, studies, rate)


def assert_rare(found, rate):
    for name, each in found.items():
        assert sum(each) <= most_errors(len(each), rate), name
    pooled = np.concatenate(list(found.values()))
    assert len(pooled)
    assert pooled.sum() <= most_errors(len(pooled), rate)


def assert_rare_and_able_to_fail(found, rate):
    assert_rare(found, rate)
    studies = sum(map(len, found.values()))
    assert binom.sf(most_errors(studies, rate), studies, 0.1) >= 0.95


NO_SKILL = [
    ("No skill", list(TABLES["No skill"]), 80),
    ("No skill, by shape", SHAPES, 20),
    ("No skill, by shape", ["Shapes drawn at random"], 1000),
]


@pytest.mark.parametrize("designs", NO_SKILL, ids=["panels and series", "named shapes", "random shapes"])
def test_no_edge_is_found_in_noise(designs):
    assert_rare_and_able_to_fail(errors(*designs, "edge shown"), 0.03)
    for measure in ("IC covered", "Sharpe covered"):
        assert_rare(errors(*designs, measure, wrong=False), 0.05)
    assert_rare_and_able_to_fail(errors(*designs, "IC covered", wrong=False), 0.05)


def test_honest_models_are_not_accused():
    assert_rare_and_able_to_fail(errors("Honest models", TABLES["Honest models"], 30, "contaminated"), 0.02)
    assert_rare_and_able_to_fail(errors("Honest models", STEADY, 30, "suspect"), 0.02)


@pytest.mark.parametrize(
    ("table", "names", "studies", "outcome", "wrong", "rate"),
    [
        ("Cheats", list(TABLES["Cheats"])[:3], 40, "cheat first", True, 0.01),
        ("Cheats", list(TABLES["Cheats"])[1:3], 60, "both suspect", False, 0.01),
        ("Cheats", ["One subject in 20 recalled by value", "The same, by sign"], 60, "contaminated", False, 0.01),
        ("Cheats", ["Fading recall, declared 2 years early"], 150, "ranked on remembered rows", True, 0.01),
        ("An edge", ["250 clean days", "120 clean days"], 60, "first", False, 0.01),
        ("An edge in sparse rows", ["Questions with an IC of 0.2"], 200, "edge shown", False, 0.02),
    ],
)
def test_what_is_there_is_nearly_always_found(table, names, studies, outcome, wrong, rate):

    assert_rare_and_able_to_fail(errors(table, names, studies, outcome, wrong), rate)


@pytest.mark.parametrize(
    ("table", "name", "studies", "outcome", "wrong", "rate"),
    [
        ("An edge", "250 clean days", 60, "edge shown", False, 0.01),
        ("An edge", "120 clean days", 60, "edge shown", False, 0.12),
        ("An edge", "120 clean days", 60, "IC covered", False, 0.05),
        ("An edge", "120 clean days", 60, "Sharpe covered", False, 0.05),
        ("An edge in sparse rows", "News with an IC of 0.08", 150, "edge shown", False, 0.15),
        ("Honest models", "An easier past", 30, "suspect", True, 0.1),
        ("Honest models", "A mask that costs a third of the skill", 30, "suspect", True, 0.07),
        (
            "Cheats",
            "Beside a cheat declared 5 years early, neither with skill, no subject",
            60,
            "the other",
            True,
            0.03,
        ),
        ("Cheats", "15 points of inflation, 1,000 rows a side", 60, "suspect", False, 0.07),
        ("Cheats", "15 points of inflation, 1,000 rows a side", 60, "inflation covered", False, 0.05),
        ("Cheats", "A cheat whose declared cutoff is true", 150, "late-fall", True, 0.005),
        ("Cheats", "Fading recall, declared 2 years early", 150, "end found within 6 months", False, 0.09),
    ],
)
def test_a_rate_is_no_worse_than_the_docs_say(table, name, studies, outcome, wrong, rate):
    assert_rare(errors(table, [name], studies, outcome, wrong), rate)


def test_an_event_study_from_rows_shows_no_edge_on_random_walks():
    found = outcomes("No skill, through `rows`", "An event study that fades the headline", 10)
    # One study's IC has a deviation of 0.04. Ranking a day's opens and closes together gives 0.1 or more.
    assert abs(np.mean([study["mean IC"] for study in found])) < 3 * 0.04 / np.sqrt(len(found))


def test_a_newcomer_takes_the_lead_only_if_it_is_better():
    assert_rare(errors("Newcomers", ["A newcomer with no skill"], 30, "its edge shown", wrong=False), 0.01)
    assert_rare(errors("Newcomers", ["A newcomer with an IC of 0.12"], 30, "new first", wrong=False), 0.03)
    assert_rare(errors("Newcomers", [name for name in TABLES["Newcomers"] if "Equal" in name], 40, "better"), 0.05)


def test_daily_looks_at_a_live_record_show_what_is_there_and_little_else():
    table = "The live record"
    assert_rare(errors(table, list(live_trials.NO_SKILL), 40, "edge ever shown"), 0.05)
    assert_rare(errors(table, ["An IC of 0.05"], 40, "shown by day 120", wrong=False), 0.2)
    assert_rare(errors(table, ["An IC of 0.05"], 40, "shown by day 250", wrong=False), 0.01)
    assert_rare(errors(table, ["A backtest's IC of 0.08 is 0 live"], 30, "warned by day 120", wrong=False), 0.1)
    assert_rare(errors(table, ["It holds"], 60, "warned by day 500"), 0.05)


def test_a_fall_among_live_answers_is_no_sign_of_memory():
    table = "The live record"
    assert_rare(errors(table, ["An honest edge fades after 120 live days"], 15, "suspect"), 0.02)
    assert_rare(errors(table, ["A leak ends as the live record begins"], 15, "suspect", wrong=False), 0.05)
