"""Seeded runs of the trials in docs/evidence/error-rates.md.

Each check draws studies until it can tell the stated rate from a worse one, so every check is able to fail. Unless a
test gives it, the worse rate is twice the stated one, and at least 9 points more. Like designs are pooled for that,
and each of them is also checked alone against a rate that is 15 points more.
"""

from functools import cache
from itertools import count

import numpy as np
import pytest

from recall_pipeline_tests.simulations import live_trials, shapes
from recall_pipeline_tests.simulations.rate_check import keeps_to
from recall_pipeline_tests.simulations.trials import EASIER, HONEST_DESIGNS, TABLES

TRIALS = {(table, name): trial for table, trials in TABLES.items() for name, trial in trials.items()}
STEADY = [name for name, design in HONEST_DESIGNS.items() if design.easier_by != EASIER.easier_by]
# No test can tell this one from unrelated questions: see docs/evidence/error-rates.md.
SHAPES = [name for name in shapes.SHAPES if "hidden sectors" not in name]
MOST_STUDIES = 5000

# Tests that share their studies run in one process.
pytestmark = pytest.mark.xdist_group("error rates")


@cache
def study(table, name, number):
    # Designs that shared their seeds would share their errors, and a pool of them would tell less than it seems to.
    first_seed = int.from_bytes(name.encode()) % 10**5 * MOST_STUDIES
    return TRIALS[table, name](first_seed + number)


def errors(table, names, outcome, wrong):
    """Whether each study had the wrong outcome, taking the designs in turn."""
    for number in range(MOST_STUDIES):
        for name in names:
            yield from (value == wrong for key, value in study(table, name, number).items() if key.endswith(outcome))


def assert_rate(table, names, outcome, wrong, stated, worse=None):
    assert keeps_to(errors(table, names, outcome, wrong), stated, worse or max(2 * stated, stated + 0.09))
    if len(names) > 1:
        for name in names:
            assert keeps_to(errors(table, [name], outcome, wrong), stated, stated + 0.15), name


@pytest.mark.parametrize(("stated", "worse"), [(0.01, 0.06), (0.03, 0.06), (0.1, 0.2)])
def test_the_check_passes_a_stated_rate_and_fails_a_worse_one(stated, worse):
    draw = np.random.default_rng(0)

    def share_passed(rate):
        return np.mean([keeps_to((draw.random() < rate for _ in count()), stated, worse) for _ in range(300)])

    assert share_passed(stated) >= 0.99
    assert share_passed(worse) <= 0.08


NO_SKILL = {
    "panels and series": ("No skill", list(TABLES["No skill"])),
    "named shapes": ("No skill, by shape", SHAPES),
    "random shapes": ("No skill, by shape", ["Shapes drawn at random"]),
}


@pytest.mark.parametrize("designs", NO_SKILL)
def test_no_edge_is_found_in_noise(designs):
    table, names = NO_SKILL[designs]
    assert_rate(table, names, "edge shown", True, 0.03, worse=0.06)
    assert_rate(table, names, "IC covered", False, 0.05, worse=0.085)
    with_a_sharpe_ratio = [name for name in names if any("Sharpe" in key for key in study(table, name, 0))]
    assert_rate(table, with_a_sharpe_ratio or names, "Sharpe covered", False, 0.05, worse=0.085)


def test_honest_models_are_not_accused():
    asked_what_they_recall = [name for name in TABLES["Honest models"] if not name.startswith("Probabilities")]
    assert_rate("Honest models", asked_what_they_recall, "contaminated", True, 0.02, worse=0.07)
    assert_rate("Honest models", STEADY, "suspect", True, 0.02, worse=0.07)


def test_a_model_that_states_one_probability_is_not_accused_when_the_base_rate_falls():
    assert_rate("Honest models", ["Probabilities that never vary"], "suspect", True, 0.01, worse=0.07)


def test_a_steady_skill_with_a_drifting_signal_is_not_accused():
    table = "A steady skill with a drifting signal"
    assert_rate(table, list(TABLES[table]), "suspect", True, 0.01, worse=0.04)


def test_questions_that_are_asked_once_get_spearman_s_correlation_and_most_of_its_power():
    table, names = "Questions asked once", list(TABLES["Questions asked once"])
    assert_rate(table, [name for name in names if name.endswith("skill of 0")], "edge shown", True, 0.025, worse=0.06)
    assert_rate(table, ["184 questions, named, a skill of 0.27"], "edge shown", False, 0.27, worse=0.4)
    assert_rate(table, names, "IC within 0.03 of Spearman's", False, 0.05)


CHEATS, LIVE = list(TABLES["Cheats"]), "The live record"
FADING_RECALL, INFLATED = "Fading recall, declared 2 years early", "15 points of inflation, 1,000 rows a side"
FALSE_CONTROL = "Beside a cheat declared 5 years early, neither with skill, no subject"
# The table, its designs, the outcome, the value of it that is an error, and the stated rate of that.
RATES = [
    ("An edge", ["250 clean days", "120 clean days"], "first", False, 0.01),
    ("An edge", ["250 clean days"], "edge shown", False, 0.01),
    ("An edge", ["120 clean days"], "edge shown", False, 0.12),
    ("An edge", ["120 clean days"], "covered", False, 0.05),
    ("An edge in sparse rows", ["Questions with an IC of 0.2"], "edge shown", False, 0.02),
    ("An edge in sparse rows", ["News with an IC of 0.08"], "edge shown", False, 0.24, 0.35),
    ("Newcomers", ["A newcomer with no skill"], "its edge shown", False, 0.01),
    ("Newcomers", ["A newcomer with an IC of 0.12"], "new first", False, 0.03, 0.13),
    ("Newcomers", [name for name in TABLES["Newcomers"] if "Equal" in name], "better", True, 0.06),
    ("Honest models", ["An easier past"], "suspect", True, 0.1),
    ("Honest models", ["A mask that costs a third of the skill"], "suspect", True, 0.07),
    ("Cheats", CHEATS[:3], "cheat first", True, 0.01),
    ("Cheats", CHEATS[1:3], "both suspect", False, 0.01),
    ("Cheats", ["One subject in 20 recalled by value", "The same, by sign"], "contaminated", False, 0.01),
    ("Cheats", [FADING_RECALL], "ranked on remembered rows", True, 0.01, 0.06),
    ("Cheats", [FADING_RECALL], "end found within 6 months", False, 0.09),
    ("Cheats", [FALSE_CONTROL], "the other", True, 0.03, 0.15),
    ("Cheats", [INFLATED], "suspect", False, 0.07),
    ("Cheats", [INFLATED], "inflation covered", False, 0.05),
    ("Cheats", ["A cheat whose declared cutoff is true"], "late-fall", True, 0.005, 0.05),
    (LIVE, list(live_trials.NO_SKILL), "edge ever shown", True, 0.02),
    (LIVE, ["An IC of 0.05"], "shown by day 120", False, 0.2),
    (LIVE, ["An IC of 0.05"], "shown by day 250", False, 0.01),
    (LIVE, ["A backtest's IC of 0.08 is 0 live"], "warned by day 120", False, 0.01),
    (LIVE, ["It holds"], "warned by day 500", True, 0.03, 0.1),
    (LIVE, ["An honest edge fades after 120 live days"], "suspect", True, 0.01),
    (LIVE, ["A leak ends as the live record begins"], "cutoff in the live record", True, 0.001, 0.1),
    (LIVE, ["A leak ends as the live record begins"], "suspect", False, 0.02, 0.1),
]


@pytest.mark.parametrize("line", RATES, ids=lambda line: f"{line[1][0]}: {line[2]}")
def test_a_rate_is_no_worse_than_the_docs_say(line):
    assert_rate(*line)


def test_an_event_study_from_rows_shows_no_edge_on_random_walks():
    found = [study("No skill, through `rows`", "An event study that fades the headline", n) for n in range(5)]
    # One study's IC has a deviation of 0.04. Ranking a day's opens and closes together gives 0.1 or more.
    assert abs(np.mean([each["mean IC"] for each in found])) < 3 * 0.04 / np.sqrt(len(found))
