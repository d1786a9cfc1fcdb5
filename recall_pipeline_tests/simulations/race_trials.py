"""A simulated race: 30 models whose ICs are drawn from N(0.02, 0.02), with errors correlated by 0.5, on 50 stocks."""

from dataclasses import replace

import numpy as np

from recall_pipeline.memory.findings import EffectiveCutoff
from recall_pipeline.memory.inflation import ModelSignal
from recall_pipeline.metrics.backtest import Backtest
from recall_pipeline.race.rounds import LEADERS, SuccessiveHalving
from recall_pipeline.ranking.leaderboard import rank
from recall_pipeline.ranking.ranking_entry import RankingEntry
from recall_pipeline_tests.simulations.simulation import RECALL_ROWS, SPEARMAN_TO_PEARSON, World
from recall_pipeline_tests.simulations.trials import RISING

MODELS, FINALISTS, CLEAN_DATES, EXPOSED_DATES = 30, 5, 500, 1500


class SimulatedField:
    """Answers from given signals, and keeps count of the rows that each model was asked."""

    def __init__(self, world, signals, exposed_dates=0):
        self.world, self.all_signals, self.exposed_dates = world, signals, exposed_dates
        self.date_keys = np.random.default_rng(0).random(world.design.dates)[world.step]
        self.asked = {key: np.zeros(len(world.step), bool) for key in signals}

    def _signal(self, key, place):
        rows = place.rows(self.world.timeline, self.date_keys)
        self.asked[key] |= rows
        return np.where(rows, self.all_signals[key], np.nan)

    def signals(self, places):
        signals = {key: self._signal(key, place) for key, place in places.items()}
        return {key: ModelSignal(key, Backtest(self.world.panel, each), np.sign(each)) for key, each in signals.items()}

    def entries(self, places):
        return {
            key: self.world.model(key, self.exposed_dates, self._signal(key, place)) for key, place in places.items()
        }

    def race(self, finalists=FINALISTS, challengers=(), share=1.0):
        cutoffs = dict.fromkeys(self.all_signals, self.world.day(self.exposed_dates))
        return SuccessiveHalving(self, self.world.timeline, self.date_keys, cutoffs, share, "ic").run(
            finalists, challengers
        )


def signals_with(world, ics):
    own = world.news - world.timeline.moment_means(world.news)[world.step]
    shared = world.noise(0)
    return {
        f"m{number}": ic / SPEARMAN_TO_PEARSON * own / own.std() + (shared + world.noise(0)) / np.sqrt(2)
        for number, ic in enumerate(ics)
    }


def _best_three(world, signals, entrants):
    cutoff = EffectiveCutoff(world.day(0), world.day(0))
    models = [
        RankingEntry(key, Backtest(world.panel, each), np.sign(each), cutoff, []) for key, each in signals.items()
    ]
    return rank(models, entrants=entrants).places[:LEADERS]


def race(has_skill, seed):
    """Only the clean dates are simulated. The leaders' other rows change no rank, and are only counted."""
    world = World(replace(RISING, dates=CLEAN_DATES), seed)
    ics = world.random.normal(0.02, 0.02, MODELS) if has_skill else np.zeros(MODELS)
    signals = signals_with(world, ics)
    field, true = SimulatedField(world, signals), dict(zip(signals, ics, strict=True))
    places = field.race()
    chosen = _best_three(world, {key: signals[key] for key in places if places[key].role != "eliminated"}, MODELS)
    if not has_skill:
        return {"edge shown": any(place.beats_baseline for place in chosen)}
    stocks, leaders = world.design.subjects, sum(place.role == "leader" for place in places.values())
    calls = sum(rows.sum() for rows in field.asked.values()) + leaders * stocks * (2 * EXPOSED_DATES + CLEAN_DATES)
    full_run = MODELS * stocks * 2 * (EXPOSED_DATES + CLEAN_DATES)
    return {
        "share of the calls": (calls + MODELS * RECALL_ROWS) / (full_run + MODELS * RECALL_ROWS),
        "best among the three": max(true, key=true.get) in [place.model for place in chosen],
        "IC given up": np.sort(ics)[-LEADERS:].mean() - np.mean([true[place.model] for place in chosen]),
    }
