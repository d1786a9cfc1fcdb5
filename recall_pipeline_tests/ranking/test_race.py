from dataclasses import replace

import numpy as np
import pytest

from recall_pipeline_tests.simulations.race_trials import SimulatedField, race, signals_with
from recall_pipeline_tests.simulations.simulation import World
from recall_pipeline_tests.simulations.trials import RISING, rates

WORLD = World(replace(RISING, dates=300, subjects=20, days_apart=7), 0)
# m0 is the best, and each is clearly better than the next.
SIGNALS = signals_with(WORLD, np.linspace(0.9, 0, 8) ** 2 / 2)


def roles(places):
    return {key: place.role for key, place in sorted(places.items())}


def test_the_losers_are_stopped_on_the_same_dates_and_only_the_leaders_see_exposed_rows():
    field = SimulatedField(WORLD, SIGNALS, exposed_dates=100)
    places = field.race(finalists=4)
    assert list(roles(places).values()) == ["leader"] * 3 + ["finalist"] + ["eliminated"] * 4
    assert [rows.sum() // 20 for rows in field.asked.values()] == [300] * 3 + [200] + [100] * 4
    assert (field.asked["m4"] == field.asked["m7"]).all()
    assert (places["m7"].ahead, places["m7"].behind) == ("m0", pytest.approx(0.4, abs=0.08))


def test_the_next_model_returns_when_a_finalist_s_cutoff_moves():
    leaking = WORLD.cheating(WORLD.remembered(220))
    places = SimulatedField(WORLD, {**SIGNALS, "leak": leaking}, exposed_dates=100).race(finalists=3)
    assert [key for key, role in roles(places).items() if role == "leader"] == ["m0", "m1", "m2"]
    assert places["leak"].role != "eliminated"


@pytest.mark.parametrize(("ic", "role"), [(0.0, "eliminated"), (0.45, "leader")])
def test_a_challenger_meets_the_leaders_and_costs_no_other_model_a_call(ic, role):
    alone = SimulatedField(WORLD, SIGNALS)
    joined = SimulatedField(WORLD, {**SIGNALS, "new": signals_with(WORLD, [ic])["m0"]})
    alone.race(finalists=4)
    assert joined.race(finalists=4, challengers=["new"])["new"].role == role
    assert all((alone.asked[key] == joined.asked[key]).all() for key in SIGNALS)


def test_a_share_of_the_dates_bounds_every_model():
    field = SimulatedField(WORLD, SIGNALS, exposed_dates=100)
    field.race(share=0.5)
    assert not any((rows & (field.date_keys > 0.5)).any() for rows in field.asked.values())


def test_a_race_finds_the_best_for_a_small_share_of_the_calls():
    found = rates(lambda seed: race(True, seed), 30)
    assert found["share of the calls"] <= 0.15
    # Three standard errors beyond the measured rates. Halving at random would give 0.17 and 0.02.
    assert (found["best among the three"] >= 0.8, found["IC given up"] <= 0.0025) == (True, True)
