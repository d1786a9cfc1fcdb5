"""An equal blend of the leading models, tested walk-forward: chosen on earlier dates, and scored on later ones."""

import datetime as dt
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from recall_pipeline.metrics.backtest import Backtest
from recall_pipeline.metrics.figures import FEWEST_BETS
from recall_pipeline.stats.periods import Period
from recall_pipeline.stats.timeline import Timeline

MEMBERS = 3
# The dates are cut into this many stretches. The first is only chosen on.
_STRETCHES = 6


class CleanSignal(NamedTuple):
    """A model's backtest, and the period in which it can be trusted."""

    backtest: Backtest
    period: Period

    @property
    def answered(self) -> np.ndarray:
        """Return a mask of the period's rows that the model gave a signal for."""
        backtest = self.backtest
        return backtest.asked & ~np.isnan(backtest.signal) & backtest.panel.timeline.within(self.period)


@dataclass(frozen=True)
class Member:
    """A model of a blend. Its signal less `centre`, over `spread`, is about as large as any other member's."""

    model: str
    centre: float
    spread: float


class WalkForward(NamedTuple):
    """One signal a row, and NaN where there is none: the blend's, and that of its first member alone."""

    blend: np.ndarray
    leader: np.ndarray


def blend_signals(members: Sequence[Member], signals: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return each row's mean standardised signal, among the members that answered it, or NaN where none did.

    `signals` holds each member's signals on the same rows, with NaN for no answer.
    """
    scaled = np.array([(signals[member.model] - member.centre) / member.spread for member in members])
    with np.errstate(invalid="ignore"):
        return np.nansum(scaled, axis=0) / np.count_nonzero(~np.isnan(scaled), axis=0)


def _member(model: str, clean: CleanSignal) -> Member:
    """Return the model with the centre and the mean absolute deviation that standardise its signal.

    In cross-sections only the differences at one entry count. Elsewhere the sign is the position, so 0 stays 0.
    """
    backtest, rows = clean.backtest, clean.answered
    signal = backtest.signal[rows]
    if not backtest.is_across_subjects():
        return Member(model, 0.0, float(np.abs(signal).mean()) or 1.0)
    steps = backtest.panel.timeline.steps[rows]
    moment_means = np.bincount(steps, signal)[steps] / np.bincount(steps)[steps]
    spread = float(np.abs(signal - moment_means).mean())
    return Member(model, float(signal.mean()), spread if spread > 1e-12 else 1.0)


def leaders(candidates: Mapping[str, CleanSignal]) -> list[Member]:
    """Return the three models with the highest lower 95% bound of the IC, best first, as members of a blend.

    The list is empty unless at least two models have enough rows.
    """
    bounds = {}
    for model, clean in candidates.items():
        if clean.answered.sum() >= FEWEST_BETS:
            estimate = clean.backtest.ic(clean.period).estimate
            if estimate.freedom:
                bounds[model] = estimate.value - estimate.half_width
    best = sorted(bounds, key=lambda model: (-bounds[model], model))[:MEMBERS]
    return [_member(model, candidates[model]) for model in best] if len(best) > 1 else []


def _last_resolved_day(timeline: Timeline, later: np.ndarray) -> dt.date:
    """Return the last day by which every resolved row was also left before the first `later` row is entered."""
    is_open = later | (timeline.dated & (timeline.held_until > timeline.entries[later].min()))
    return (timeline.resolved_on[is_open].min() - 1).item()


def walk_forward(candidates: Mapping[str, CleanSignal]) -> WalkForward:
    """Return the walk-forward signals of the blend and of its best member. The first sixth of the dates has NaN.

    Before each later sixth, the members are chosen again, using only the outcomes that were known by then.
    """
    timeline = next(iter(candidates.values())).backtest.panel.timeline
    answered = {model: clean.answered & timeline.dated for model, clean in candidates.items()}
    shared = np.sum(list(answered.values()), axis=0) > 1
    days = np.flatnonzero(np.bincount(timeline.day_numbers[shared]))
    found = WalkForward(np.full(len(shared), np.nan), np.full(len(shared), np.nan))
    if len(days) < _STRETCHES:
        return found
    starts = [stretch[0] for stretch in np.array_split(days, _STRETCHES)[1:]]
    for start, end in pairwise([*starts, days[-1] + 1]):
        rows = (timeline.day_numbers >= start) & (timeline.day_numbers < end)
        until = _last_resolved_day(timeline, rows)
        members = leaders(
            {
                model: CleanSignal(clean.backtest, clean.period._replace(until=until))
                for model, clean in candidates.items()
                if answered[model][rows].any()
            }
        )
        if members:
            signals = {
                member.model: np.where(answered[member.model], candidates[member.model].backtest.signal, np.nan)[rows]
                for member in members
            }
            found.blend[rows] = blend_signals(members, signals)
            found.leader[rows] = blend_signals(members[:1], signals)
    return found
