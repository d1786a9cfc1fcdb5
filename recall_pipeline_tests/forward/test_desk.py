"""Mornings with faults, through the real commands, beside the server's own record."""

import pytest

from recall_pipeline_tests.simulations.desk import BAD, HARMLESS, drawn_faults, simulate


def test_a_week_of_faults_loses_no_answer_and_gives_no_wrong_weight(tmp_path):
    plan = [
        ["one refusal"],
        ["partial", "dividend"],
        ["outage", "rename"],
        ["stale"],
        ["late job", "split"],
        ["refusals"],
    ]
    found = simulate(tmp_path, plan, seed=0)
    assert found.wrong == []
    assert min(found.timely, found.late, found.weights) > 0


@pytest.mark.slow
def test_sixty_mornings_with_faults_drawn_at_random(tmp_path):
    found = simulate(tmp_path, drawn_faults(60, seed=0), seed=0)
    print(found)
    assert found.wrong == []
    assert set(found.faults) == {*BAD, *HARMLESS}
