import itertools

import pytest
import torch

from recall_pipeline.backends.local import threads
from recall_pipeline.backends.local.planting import fine_tune
from recall_pipeline.backends.local.scoring.lm_head import LMHead
from recall_pipeline.backends.protocol import Ask
from recall_pipeline_tests.backends.local.tiny_models import open_folder, predictions, save_model


def monitor_under(monkeypatch, loads, cores, seconds=1.0):
    """Return a monitor of a machine on which other programs use `loads` cores in successive intervals."""
    spent = itertools.accumulate((load * seconds for load in loads), initial=0.0)
    readings = (threads.Reading(number * seconds, cores, total) for number, total in enumerate(spent))
    monkeypatch.setattr(threads, "take_reading", lambda: next(readings))
    return threads.CoreMonitor()


@pytest.mark.parametrize(
    ("cores", "most", "loads", "expected"),
    [
        (2, 2, [0, 0.2, 0.67, 1, 2, 0], [2, 2, 1, 1, 1, 2]),
        (16, 8, [0, 4, 12, 16], [8, 8, 4, 1]),
        # Some sandboxes report no processor time, so that others seem to use less than none.
        (2, 2, [-2], [2]),
    ],
)
def test_threads_follow_the_free_cores(monkeypatch, cores, most, loads, expected):
    monitor = monitor_under(monkeypatch, loads, cores)
    assert [monitor.threads_for(most) for _ in loads] == expected


def test_a_short_interval_is_not_judged(monkeypatch):
    monitor = monitor_under(monkeypatch, [2, 2, 2], cores=2, seconds=0.1)
    assert [monitor.threads_for(2) for _ in range(3)] == [2, 2, 1]


def test_scoring_and_planting_give_way_to_work_that_starts_later_and_restore_the_threads(tmp_path, monkeypatch):
    save_model(tmp_path / "m")
    used = []
    hidden_states = LMHead.hidden_states

    def recording(*arguments, **options):
        used.append(torch.get_num_threads())
        return hidden_states(*arguments, **options)

    monkeypatch.setattr(LMHead, "hidden_states", recording)
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        for work in (
            lambda: predictions(open_folder(tmp_path / "m"), Ask(["It went"])),
            lambda: fine_tune(tmp_path / "m", [("It went", {"up": 1.0})], 1, 0, tmp_path / "cheat", "cheat"),
        ):
            used.clear()
            loads = itertools.chain([0], itertools.repeat(2))
            monkeypatch.setattr(threads, "_monitor", monitor_under(monkeypatch, loads, cores=2))
            work()
            assert (used[0], used[-1], torch.get_num_threads()) == (2, 1, 2)
    finally:
        torch.set_num_threads(before)
