from dataclasses import replace

import numpy as np
import pytest

from recall_pipeline.analysis.blend import CleanSignal, Member, blend_signals, leaders, walk_forward
from recall_pipeline.analysis.exposures import Exposures
from recall_pipeline.metrics.backtest import Backtest
from recall_pipeline.results.analysis import blend_record
from recall_pipeline.stats.periods import ALWAYS, Period
from recall_pipeline_tests.simulations import analysis_trials as trials
from recall_pipeline_tests.simulations.shapes import Shape, Study
from recall_pipeline_tests.simulations.trials import rates


def candidates_of(panel, signals):
    return {f"m{number}": CleanSignal(Backtest(panel, signal), ALWAYS) for number, signal in enumerate(signals)}


def test_a_blend_averages_those_that_answered():
    members = [Member("a", 3, 2), Member("b", 0, 0.1)]
    signals = {"a": np.array([5, np.nan, np.nan]), "b": np.array([0.3, -0.1, np.nan])}
    assert blend_signals(members, signals) == pytest.approx([2, -1, np.nan], nan_ok=True)


def test_a_blend_of_models_with_no_skill_shows_no_edge():
    found = rates(lambda seed: trials.on_shape(trials.blend_without_skill, Shape(days=48, subjects=8), seed), 20)
    assert found["edge shown"] <= 0.05


def test_three_skilled_models_on_different_scales_beat_their_leader():
    study = Study(Shape(), 0)
    skilled = [study.skilled(0.1), 3 + 100 * study.skilled(0.1), 0.01 * study.skilled(0.1)]
    candidates = candidates_of(study.panel, [study.noise(), *skilled, study.noise()])
    assert {member.model for member in leaders(candidates)} == {"m1", "m2", "m3"}
    record = blend_record(candidates, Exposures([]))
    assert record.gain.lo > 0
    assert record.gain.value == pytest.approx(record.ic.value - record.leader_ic.value)


@pytest.mark.parametrize("subjects", [1, 10])
def test_a_blend_uses_no_outcome_that_was_still_open(subjects):
    study = Study(Shape(days=300, subjects=subjects, horizons=(10,)), 0)
    panel, timeline = study.panel, study.panel.timeline
    signals = [study.noise() for _ in range(12)]
    blend = walk_forward(candidates_of(panel, signals)).blend
    now = timeline.entries[~np.isnan(blend)].min()
    # The last model turns out right on every row that is still open when the first blend is chosen.
    returns = np.where(timeline.exits > now, 0.1 * signals[-1], panel.returns)
    later = walk_forward(candidates_of(replace(panel, returns=returns), signals)).blend
    assert later[timeline.entries == now] == pytest.approx(blend[timeline.entries == now])
    assert later[-subjects:] != pytest.approx(blend[-subjects:])


def test_a_blend_uses_no_exposed_answer():
    study = Study(Shape(), 0)
    cutoff = study.panel.timeline.days[125]
    exposed = study.panel.timeline.dates <= cutoff
    candidates = candidates_of(study.panel, [study.noise(), study.noise()])
    cheat = Backtest(study.panel, np.where(exposed, study.returns * 50, study.noise()))
    record = blend_record(candidates | {"cheat": CleanSignal(cheat, Period(cutoff.item()))}, Exposures([]))
    assert record.first < cutoff.item()
    assert record.ic.lo < 0 < record.ic.hi
