"""Honest models whose mean signal drifts over the years, in files that end on any day."""

import numpy as np

from recall_pipeline.memory.cutoff import find_cutoff
from recall_pipeline.memory.verdict import find_signs
from recall_pipeline.metrics.backtest import Backtest
from recall_pipeline_tests.simulations.simulation import Design, World

TIMING_SKILL = 0.3


def drifting_signal(panel, drift, random):
    """It foresees part of each date's mean move, always equally well. Its level moves by `drift` deviations in all."""
    steps = panel.timeline.steps
    market = panel.timeline.moment_means(panel.returns)
    timing = TIMING_SKILL * market / market.std() + np.sqrt(1 - TIMING_SKILL**2) * random.standard_normal(len(market))
    return (timing + drift * np.linspace(0, 1, len(market)))[steps] + 0.5 * random.standard_normal(len(panel))


def accused(panel, signal, cutoff, random):
    model, forecaster = Backtest(panel, signal), Backtest(panel, random.standard_normal(len(panel)))
    found = find_cutoff(model, np.full(len(panel), np.nan), forecaster, cutoff)
    return {
        "suspect": bool(find_signs(model, found, "none", None, forecaster)),
        "cutoff moved": found.cutoff != cutoff,
    }


def steady_skill(subjects, drift, seed):
    """The file has 250 to 1,250 days. The cutoff is before every row in half of the studies, and else in the middle."""
    days = int(np.random.default_rng([seed, 1]).integers(250, 1250))
    world = World(Design(days, subjects, days_apart=1, market=0.4, fat_tails=True, named=False), seed)
    signal = drifting_signal(world.panel, drift, world.random)
    return accused(world.panel, signal, world.day(days // 2 if seed % 2 else 0), world.random)
