"""A search through many variants in one folder, of which the user keeps only the best."""

import datetime as dt

import numpy as np
import pandas as pd

from recall_pipeline.leaks.trials import earlier_trials, trial_of, with_trial
from recall_pipeline.ranking.leaderboard import OtherTrials, rank
from recall_pipeline_tests.simulations.simulation import World, picker

DAY = dt.date(2030, 1, 1)


def rows_of(world):
    subjects = world.subject.astype(str)
    return pd.DataFrame({"subject": subjects, "date": world.timeline.dates, "target_direction": world.panel.directions})


def survivor_has_an_edge(design, seed, variants=40, real_ic=0.0):
    """Whether the best variant is shown to have an edge: with the record of trials, and without it."""
    world = World(design, seed)
    rows, every_row = rows_of(world), np.ones(len(world.step), bool)
    record, best = [], None
    for number in range(variants):
        signal = picker(world, real_ic) if real_ic and number == 0 else world.noise(0)
        trial = trial_of(f"prompt-{number % 5}", "", DAY, rows, signal, every_row)
        record = with_trial(record, trial)
        # Only the winner's rank matters, so the others are spared the tests of memory.
        score = np.corrcoef(signal, world.panel.outcome_ranks)[0, 1]
        if best is None or score > best[0]:
            best = score, signal, trial
    _, signal, trial = best
    others = OtherTrials([each.last_judged for each in earlier_trials(record, [trial])])
    model = world.model("best", 0, signal)
    return tuple(rank([model], others=each).places[0].beats_baseline for each in (others, OtherTrials()))
