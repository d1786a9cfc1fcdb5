"""Simulated forward tests on 50 stocks, with a look at the live record each day.

Working out 500 records a study would take hours. So the product's record is worked out, from the rows known on that
day, only on the days when the running IC comes within a tenth of the boundary, by a quick estimate.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from recall_pipeline.forward.live_record import record_of
from recall_pipeline.forward.live_rows import LiveCounts
from recall_pipeline.memory.findings import EffectiveCutoff
from recall_pipeline.metrics.backtest import Backtest
from recall_pipeline.metrics.panel import Panel
from recall_pipeline.ranking.ranking_entry import RankingEntry
from recall_pipeline.stats.periods import ALWAYS
from recall_pipeline.stats.sequential import boundary, sequence_half_width
from recall_pipeline_tests.simulations.simulation import Design, World, picker

STOCKS = Design(dates=500, subjects=50, days_apart=1, market=0.3, drift=0.1, forecaster_skill=0)
BACKTEST_DAYS = 250
_NEAR = 0.9


def entry_on(world, signal, live_from, live_days):
    """The model as it stands after so many live days."""
    known = np.flatnonzero(world.step < live_from + live_days)
    panel = Panel(world.timeline.of(known), world.panel.directions[known], world.panel.returns[known])
    cutoff = EffectiveCutoff(world.day(0), world.day(0))
    backtest = Backtest(panel, signal[known])
    return RankingEntry("m", backtest, np.sign(signal[known]), cutoff, [], live=world.step[known] >= live_from)


def record_for(entry):
    return record_of(entry.backtest.restricted_to(entry.live), LiveCounts(), entry)


def _first_day(world, signal, live_from, gap_of, is_seen):
    """The first live day whose record `is_seen`, or infinity. `gap_of` takes the daily ICs before and since."""
    series = Backtest(world.panel, signal).ic(ALWAYS)
    daily = series.values[live_from:]
    days = np.arange(1, len(daily) + 1)
    gaps = gap_of(series.values[:live_from], daily.cumsum() / days)
    before = series.timeline.dependence.mean(series.values[:live_from], np.arange(live_from), series.noise)
    doubt = before.half_width if live_from else 0
    for day in days.tolist():
        if gaps[day - 1] < _NEAR * np.hypot(boundary(day) * np.sqrt(series.noise / day), doubt):
            continue
        quick = series.timeline.dependence.mean(daily[:day], live_from + np.arange(day), series.noise)
        if gaps[day - 1] < _NEAR * np.hypot(sequence_half_width(quick, day), doubt):
            continue
        if is_seen(record_for(entry_on(world, signal, live_from, day))):
            return day
    return np.inf


def _edge_shown_on(world, signal):
    return _first_day(world, signal, 0, lambda _, running: running, lambda record: record.ic.lo > 0)


def no_skill(design, seed):
    """Where horizons overlap, the signal lasts as long as they do."""
    world = World(design, seed)
    return {"edge ever shown": _edge_shown_on(world, world.noise(0)) < np.inf}


def edge(seed):
    world = World(replace(STOCKS, dates=250), seed)
    day = _edge_shown_on(world, picker(world, 0.05))
    return {f"shown by day {last}": day <= last for last in (60, 120, 250)}


def after_a_backtest(live_ic, live_days, seed):
    """A backtest of 250 days has an IC of 0.08."""
    world = World(replace(STOCKS, dates=BACKTEST_DAYS + live_days), seed)
    signal = picker(world, np.where(world.step < BACKTEST_DAYS, 0.08, live_ic))
    day = _first_day(
        world,
        signal,
        BACKTEST_DAYS,
        lambda before, running: before.mean() - running,
        lambda record: record.is_below_backtest,
    )
    return {f"warned by day {last}": day <= last for last in (60, live_days)}


def falls_on(live_day, seed):
    """An IC of 0.1 ends on this day of 300 live ones. On the first, it is what a leak past the cutoff would do."""
    world = World(replace(STOCKS, dates=BACKTEST_DAYS + 300, named=False), seed)
    model = world.model("m", 0, picker(world, np.where(world.step < BACKTEST_DAYS + live_day, 0.1, 0)))
    as_live = model.with_live(world.step >= BACKTEST_DAYS)
    return {
        "suspect": bool(as_live.signs),
        "suspect if its answers weren't live": bool(model.signs),
        "cutoff in the live record": as_live.cutoff.cutoff > world.day(BACKTEST_DAYS),
    }


NO_SKILL = {
    "No skill": STOCKS,
    "No skill, fat tails": replace(STOCKS, fat_tails=True),
    "No skill, fat tails and horizons that overlap by 5": replace(STOCKS, fat_tails=True, horizon=5),
}
TRIALS = {
    **{name: partial(no_skill, design) for name, design in NO_SKILL.items()},
    "An IC of 0.05": edge,
    "A backtest's IC of 0.08 is 0 live": partial(after_a_backtest, 0, 120),
    "It holds": partial(after_a_backtest, 0.08, 500),
    "An honest edge fades after 120 live days": partial(falls_on, 120),
    "A leak ends as the live record begins": partial(falls_on, 0),
}
