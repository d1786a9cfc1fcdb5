"""The simulated trials of the advice's checks. Each gives, for one seed, what happened."""

from dataclasses import replace
from functools import partial

import numpy as np

from recall_pipeline.stats.ranks import centred
from recall_pipeline_tests.simulations.analysis_trials import result_of
from recall_pipeline_tests.simulations.simulation import SPEARMAN_TO_PEARSON, Design, World

STOCKS = Design(dates=750, subjects=50, days_apart=1, market=0.3, fat_tails=True, named=False, forecaster_skill=0)
# The share of a day's variance that falls between the close and the next open.
_OVERNIGHT = 0.25


def world_with_a_gap(design, seed):
    """Return a world whose returns run from close to close, each row's overnight gap, and the rest of its return."""
    world = World(design, seed)
    gap = 0.02 * np.sqrt(_OVERNIGHT) * world.noise(design.market, design.fat_tails)
    session = np.sqrt(1 - _OVERNIGHT) * world.panel.returns
    returns = gap + session
    world.panel = replace(world.panel, returns=returns, directions=np.sign(returns).astype(np.int8))
    return world, gap, session


def foreseeing(world, moves, ic):
    """Return a signal with about this IC for the moves, among the subjects of each date."""
    ranks = centred(np.argsort(np.argsort(moves)).astype(float), world.step)
    skill = ic / SPEARMAN_TO_PEARSON
    return skill * ranks / ranks.std() + np.sqrt(1 - skill**2) * world.noise(0)


def _outcome(result):
    model = result.models[0]
    return {
        **({"IC": model.clean.ic.value} if model.clean else {}),
        "ranked": bool(model.rank),
        "edge shown": model.has_edge,
        "recommended": model.recommended,
        "untradable": "untradable" in model.warnings,
        "faded": "steadiness" in model.failures,
    }


def edge_in(part, ic, seed, known=1.0, design=STOCKS, trials=1):
    """`part` is "gap" or "day". The tradable return is known on the last `known` of the dates."""
    world, gap, session = world_with_a_gap(design, seed)
    signal = foreseeing(world, gap if part == "gap" else gap + session, ic)
    tradable = np.where(world.step >= (1 - known) * design.dates, session, np.nan)
    return _outcome(result_of(world, [world.model("m", 0, signal)], tradable=tradable, trials=trials))


def fading_profit(seed, design=STOCKS):
    """Its IC stays at 0.04, but the later moves are a quarter as large, and no longer pay its costs."""
    world = World(design, seed)
    calm = np.where(world.step < design.dates / 2, 1, 0.25)
    world.panel = replace(world.panel, returns=world.panel.returns * calm)
    return _outcome(result_of(world, [world.model("m", 0, foreseeing(world, world.news, 0.04))], cost_bps=1.5))


TABLES = {
    "The advice on tradable returns": {
        "An edge wholly in the overnight gap": partial(edge_in, "gap", 0.07),
        "The same, with tradable returns on a fifth of the dates": partial(edge_in, "gap", 0.07, known=0.2),
        "An even edge with an IC of 0.03": partial(edge_in, "day", 0.03),
        "The even edge, as one of 40 trials": partial(edge_in, "day", 0.03, trials=40),
        "The even edge, with tradable returns on a fifth of the dates": partial(edge_in, "day", 0.03, known=0.2),
        "An edge whose profit fades": fading_profit,
    }
}
