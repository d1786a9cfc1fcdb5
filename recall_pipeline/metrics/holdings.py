"""Which positions follow each other in one subject, and so need trading only where they differ."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from recall_pipeline.stats.timeline import Timeline
from recall_pipeline.tables.numbering import group_numbers

# An exit this close to an entry, as a share of the time held, is the same rebalancing. Months differ in length.
_SAME_REBALANCING = 0.25


@dataclass(frozen=True)
class Holdings:
    """A holding is one subject at one moment.

    For each bet, `opens` is its holding and `rolls_into` is the holding that takes over at its exit, or -1. `is_left`
    says whether it is left by the last entry, and `spans` how many times of entry it holds capital over. `steps` has
    each holding's moment. `own_overlap` is how many holdings of one subject are usually open at once.
    """

    opens: np.ndarray
    rolls_into: np.ndarray
    is_left: np.ndarray
    spans: np.ndarray
    steps: np.ndarray
    own_overlap: int

    @classmethod
    def of(cls, timeline: Timeline, wide_moments: np.ndarray) -> "Holdings":
        """Return the holdings of the timeline's bets. `wide_moments` marks the entries that are cross-sections."""
        subjects, steps, width = timeline.subjects, timeline.steps, timeline.steps.max() + 2
        # Without names, a cross-section's rows can't be followed from one moment to the next.
        unfollowed = (subjects == 0) & wide_moments[steps]
        followed = np.where(unfollowed, subjects.max() + 1 + np.arange(len(steps)), subjects)
        opens, keys = pd.factorize(followed * width + steps)
        exit_steps, is_left = _exit_steps(timeline)
        rolls_into = np.where(exit_steps > steps, pd.Index(keys).get_indexer(followed * width + exit_steps), -1)
        # A bet that ends a little after the rebalancing which replaces it hands over its capital there.
        spans = np.where(exit_steps > steps, np.minimum(exit_steps - steps, timeline.spans), timeline.spans)
        return cls(opens, rolls_into, is_left, spans, keys % width, _own_overlap(timeline, spans))

    @cached_property
    def _entered_and_left_together(self) -> np.ndarray:
        return group_numbers(self.steps[self.opens], self.spans)

    def traded(self, weights: np.ndarray, returns: np.ndarray, is_held: np.ndarray) -> np.ndarray:
        """Return the weight that is bought and sold for each time of entry: its turnover.

        That is each new weight's difference from the position that it takes over, plus the closing of each position
        that nothing takes over. A position that is taken over has drifted with its return, to w * (1 + r) / (1 + R),
        where R is the return of the bets entered and left with it. Each argument has one value a bet, and
        `is_held` marks the bets that the model covers.
        """
        count = len(self.steps)
        growth = 1 + np.bincount(self._entered_and_left_together, weights * returns)[self._entered_and_left_together]
        # A tranche that lost everything has no position left to hand over.
        drifted = weights * np.maximum(1 + returns, 0) / np.where(growth > 0, growth, np.inf)
        rolls = (self.rolls_into >= 0) & (np.bincount(self.opens, is_held) > 0)[self.rolls_into]
        rolled_in = np.bincount(self.rolls_into[rolls], drifted[rolls], count)
        changes = np.abs(np.bincount(self.opens, weights) - rolled_in)
        closed = np.abs(np.bincount(self.opens, np.where(~rolls & self.is_left, weights, 0)))
        return np.bincount(self.steps, changes + closed)


def _exit_steps(timeline: Timeline) -> tuple[np.ndarray, np.ndarray]:
    """Return the step of the entry at which each bet is left, or -1; and whether it is left by the last entry."""
    calendar, dated = timeline.calendar, timeline.dated
    exit_steps, is_left = np.full(len(dated), -1), np.zeros(len(dated), bool)
    if dated.any():
        moments = calendar.trading_time(calendar.moments)
        positions, distinct = pd.factorize(timeline.held_until[dated])
        exits = calendar.trading_time(distinct)[positions]
        nearest = np.searchsorted((moments[:-1] + moments[1:]) / 2, exits)
        slack = _SAME_REBALANCING * (exits - moments[timeline.steps[dated]])
        is_near = np.abs(moments[nearest] - exits) <= slack
        # One that ends after the last entry is still open, however near that entry is.
        spacing = np.median(np.diff(moments)) if len(moments) > 1 else 0
        is_left[dated] = exits <= moments[-1] + np.minimum(slack, spacing / 2)
        exit_steps[dated] = np.where(is_near & is_left[dated], nearest, -1)
    return exit_steps, is_left


def _own_overlap(timeline: Timeline, spans: np.ndarray) -> int:
    """Return the median number of one subject's holdings that are open at once."""
    if spans.max() == 1:
        return 1
    width = timeline.steps.max() + spans.max() + 1
    keys = (timeline.subjects * width + timeline.steps)[timeline.dated]
    ordered, first = np.unique(keys, return_index=True)
    open_at_once = np.searchsorted(ordered, ordered + spans[timeline.dated][first]) - np.arange(len(ordered))
    return round(float(np.median(open_at_once)))
