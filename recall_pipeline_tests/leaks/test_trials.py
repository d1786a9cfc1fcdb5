import datetime as dt
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from signal import SIGKILL

import numpy as np
import pandas as pd
import pytest

from recall_pipeline import InputError, audit
from recall_pipeline.leaks.trial_record import read_trials, record_trial
from recall_pipeline.leaks.trials import earlier_trials, trial_of, with_trial
from recall_pipeline.ranking.leaderboard import OtherTrials, rank
from recall_pipeline.store import Store
from recall_pipeline_tests.simulations.search_trials import DAY, rows_of, survivor_has_an_edge
from recall_pipeline_tests.simulations.simulation import Design, World, picker
from recall_pipeline_tests.support.common import stored_result

DESIGN = Design(dates=300, subjects=10, market=0.3)
WORLD = World(DESIGN, 0)
ROWS, SIGNAL, OTHER = rows_of(WORLD), WORLD.noise(), WORLD.noise()


def trial(signal=SIGNAL, rows=ROWS, part=slice(None), model="m", wording="w"):
    rows = rows[part].reset_index(drop=True)
    return trial_of(model, wording, DAY, rows, signal[part], np.ones(len(rows), bool))


@pytest.mark.parametrize(
    ("before", "counts"),
    [
        pytest.param(trial(), False, id="a rerun"),
        pytest.param(trial(part=slice(300)), False, id="a tenth of the rows"),
        pytest.param(trial(model="old name"), False, id="another id"),
        pytest.param(trial(np.where(WORLD.step % 100 == 0, OTHER, SIGNAL)), False, id="a few restated rows"),
        pytest.param(trial(OTHER, rows_of(World(DESIGN, 1))), False, id="another market with the same names"),
        pytest.param(trial(OTHER, ROWS.assign(date=ROWS["date"] - pd.Timedelta(days=9999))), False, id="other years"),
        pytest.param(trial(rows=rows_of(World(DESIGN, 1))), True, id="the same answers at another horizon"),
        pytest.param(trial(OTHER), True, id="other answers"),
        pytest.param(trial(wording="other"), True, id="other wording"),
        pytest.param(trial(OTHER, part=slice(600)), True, id="other answers on fewer rows"),
        pytest.param(trial(np.where(np.abs(SIGNAL) > 1, SIGNAL, np.nan)), True, id="only its boldest answers"),
    ],
)
def test_what_counts_as_an_earlier_trial(before, counts):
    assert earlier_trials(with_trial([before], trial()), [trial()]) == ([before] if counts else [])


@pytest.mark.parametrize("usual", [0, 1, np.nan])
def test_variants_are_not_one_trial_because_both_mostly_give_one_answer(usual):
    first, second = (np.where(np.abs(each) > 2.3, np.sign(each), usual) for each in (SIGNAL, OTHER))
    assert len(with_trial([trial(first)], trial(second))) == 2


def test_the_best_of_forty_is_seldom_shown_an_edge_and_would_be_without_the_record():
    counted, uncounted = np.sum([survivor_has_an_edge(replace(DESIGN, dates=40), n) for n in range(20)], axis=0)
    assert counted <= 1
    assert uncounted >= 6


def test_live_rows_owe_nothing_to_trials_that_ended_before_they_began():
    is_live = WORLD.step >= 100
    model = WORLD.model("m", 0, picker(WORLD, np.where(is_live, 0.1, -0.03))).with_live(is_live)

    def has_edge(day):
        return rank([model], others=OtherTrials([day] * 10**6)).places[0].beats_baseline

    assert has_edge(WORLD.day(100))
    assert not has_edge(WORLD.day(100) + dt.timedelta(days=30))


def test_two_runs_at_once_lose_no_trial(tmp_path):
    store = Store.at(tmp_path)
    trials = [replace(trial(), wording=str(number)) for number in range(16)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda each: record_trial(store, each), trials))
    assert set(read_trials(store)) == set(trials)


KILLED_WHILE_WRITING = """
import dataclasses, os, pathlib, signal, sys
from recall_pipeline.leaks.trial_record import read_trials, record_trial
from recall_pipeline.store import Store

def write_half(path, data):
    with open(path, "wb", buffering=0) as file:
        file.write(data[: len(data) // 2])
    os.kill(os.getpid(), signal.SIGKILL)

store, pathlib.Path.write_bytes = Store.at(sys.argv[1]), write_half
record_trial(store, dataclasses.replace(read_trials(store)[0], wording="lost"))
"""


def test_a_kill_in_mid_write_leaves_the_record_whole_and_unlocked(tmp_path):
    store, first, second = Store.at(tmp_path), trial(), trial(OTHER)
    record_trial(store, first)
    assert subprocess.run([sys.executable, "-c", KILLED_WHILE_WRITING, tmp_path]).returncode == -SIGKILL
    record_trial(store, second)
    assert set(read_trials(store)) == {first, second}


@pytest.mark.slow
def test_a_folder_counts_the_models_that_were_deleted_even_from_before_it_had_a_record(tmp_path):
    def audited(trials=None, **signals):
        table = pd.concat(ROWS.assign(model=name, signal=signal)[:400] for name, signal in signals.items())
        audit(table, "1999-12-31", tmp_path, trials=trials)
        return stored_result(tmp_path)[0].leaderboard.trials

    assert audited(a=SIGNAL, b=OTHER) == 2
    (tmp_path / "trials.json").unlink()
    assert audited(a=-SIGNAL) == 3
    shutil.rmtree(tmp_path / "models")
    assert audited(a=-SIGNAL, trials=40) == 40
    assert len(read_trials(Store.at(tmp_path))) == 3
    (tmp_path / "trials.json").write_text("{")
    with pytest.raises(InputError, match=r"trials\.json is damaged"):
        audited(a=SIGNAL)
