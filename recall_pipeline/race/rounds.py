"""The race: successive halving on whole dates, so that models which fall behind are no longer asked.

It only decides whom to stop asking. The finalists are asked all their clean rows, and are ranked as in a full run.
"""

import datetime as dt
import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Protocol

import numpy as np

from recall_pipeline.asking.race_place import RacePlace
from recall_pipeline.memory.inflation import ModelSignal
from recall_pipeline.ranking.comparison import paired_test
from recall_pipeline.ranking.judge import why_unranked
from recall_pipeline.ranking.leaderboard import rank
from recall_pipeline.ranking.measures import MEASURES
from recall_pipeline.ranking.ranking_entry import RankingEntry
from recall_pipeline.stats.periods import Period
from recall_pipeline.stats.timeline import Timeline

LEADERS = 3
# No model is stopped on fewer dates than this.
FEWEST_DATES = 20
# A challenger has no field to halve, and gets this many looks before its full set of dates.
_CHALLENGER_ROUNDS = 3


class Field(Protocol):
    """The models. Each method asks them what their places allow, and leaves out of its result any that fails."""

    def signals(self, places: Mapping[str, RacePlace]) -> Mapping[str, ModelSignal]:
        """Return each model's signal on the rows that its place in the race allows."""

    def entries(self, places: Mapping[str, RacePlace]) -> Mapping[str, RankingEntry]:
        """Return each model's entry for the ranking, with the tests of memory that can move its cutoff."""


def field_sizes(entrants: int, finalists: int) -> list[int]:
    """Return how many models start each round before the final. Each round keeps half of them, rounded up."""
    sizes = []
    while entrants > finalists:
        sizes.append(entrants)
        entrants = math.ceil(entrants / 2)
    return sizes


def dates_by_round(clean_dates: int, rounds: int) -> list[int]:
    """Return how many dates each round before the final uses. They double, up to half of all, and are at least 20."""
    return [max(math.ceil(clean_dates / 2 ** (rounds - number)), FEWEST_DATES) for number in range(rounds)]


class SuccessiveHalving:
    """One race. `cutoffs` are the models' own, after any move by their recall.

    `date_keys` has a number from 0 to 1 for each row, which is the same for the rows of one date. Dates are asked in
    that order, and only up to `share`.
    """

    def __init__(
        self,
        field: Field,
        timeline: Timeline,
        date_keys: np.ndarray,
        cutoffs: Mapping[str, dt.date],
        share: float,
        rank_by: str,
        say: Callable[[str], None] = lambda news: None,
    ) -> None:
        self._say = say
        self._field, self._measure = field, MEASURES[rank_by]
        self._keys = {
            key: np.unique(date_keys[timeline.clean(day) & (date_keys <= share)]) for key, day in cutoffs.items()
        }
        self._in_final = {
            key: RacePlace("finalist", day, share, len(self._keys[key]), len(self._keys[key]))
            for key, day in cutoffs.items()
        }
        self._most_dates = max(map(len, self._keys.values()), default=0)
        self._eliminated: dict[str, RacePlace] = {}

    def _after(self, key: str, dates: int, number: int) -> RacePlace:
        """Return the place of a model that is stopped in round `number`, after its first `dates` dates."""
        share = float(self._keys[key][dates - 1])
        return replace(self._in_final[key], role="eliminated", share=share, dates=dates, round=number)

    def _eliminate(self, place: RacePlace, model: ModelSignal, ahead: ModelSignal, later_cutoff: dt.date) -> None:
        test = paired_test(self._measure, ahead, model, Period(later_cutoff))
        self._eliminated[model.id] = replace(place, ahead=ahead.id, behind=test.gap.value if test else None)

    def _halve(self, models: list[str], finalists: int) -> list[str]:
        """Return the models that reach the final. One with too few clean dates to save any calls always does."""
        sizes, unopposed = field_sizes(len(models), finalists), []
        for number, dates in enumerate(dates_by_round(self._most_dates, len(sizes)), 1):
            unopposed += [key for key in models if len(self._keys[key]) <= dates]
            places = {key: self._after(key, dates, number) for key in models if key not in unopposed}
            signals = self._field.signals(places)
            scores = {
                key: self._measure.series(each, Period(places[key].cutoff)).estimate.value
                for key, each in signals.items()
            }
            order = sorted(scores, key=lambda key: (-scores[key], key))
            kept = max(math.ceil(len(order) / 2), finalists)
            # Worst first, so that the last to be eliminated is the first to return.
            for key in reversed(order[kept:]):
                later_cutoff = max(places[key].cutoff, places[order[0]].cutoff)
                self._eliminate(places[key], signals[key], signals[order[0]], later_cutoff)
            models = order[:kept]
            if order[kept:]:
                self._say(f"After round {number}, these leave the race: {', '.join(order[kept:])}.")
        return models + unopposed

    def _leaders(self, entries: Mapping[str, RankingEntry]) -> list[str]:
        ranked = [entry for entry in entries.values() if not why_unranked(entry)]
        return [place.model for place in rank(ranked, self._measure.name).places[:LEADERS]] if ranked else []

    def _stands(self, key: str, entries: Mapping[str, RankingEntry]) -> bool:
        """Return whether a finalist can be ranked, and its cutoff has not moved since it reached the final."""
        entry = entries.get(key)
        return entry is not None and not why_unranked(entry) and entry.cutoff.cutoff <= self._in_final[key].cutoff

    def _final(
        self, models: list[str], places: dict[str, RacePlace], entries: dict[str, RankingEntry], finalists: int
    ) -> None:
        """Ask these finalists, and then the leaders in full. That may move a cutoff, and then others step up."""
        due = {key: self._in_final[key] for key in models}
        if due:
            self._say(f"The final begins, on all the dates, for {', '.join(due)}.")
        while due:
            places |= due
            for key in due:
                entries.pop(key, None)
            entries |= self._field.entries(due)
            due = {
                key: replace(places[key], role="leader")
                for key in self._leaders(entries)
                if places[key].role != "leader"
            }
            if self._eliminated and sum(self._stands(key, entries) for key in places) < finalists:
                returning = self._eliminated.popitem()[0]
                due = {returning: self._in_final[returning]}

    def _survives(self, key: str, leader: RankingEntry) -> bool:
        """Return whether a challenger keeps within a standard error of the last of the leaders in every round."""
        for number, dates in enumerate(dates_by_round(len(self._keys[key]), _CHALLENGER_ROUNDS), 1):
            if dates >= len(self._keys[key]):
                break
            place = self._after(key, dates, number)
            signal = self._field.signals({key: place}).get(key)
            if signal is None:
                return False
            later_cutoff = max(place.cutoff, leader.cutoff.cutoff)
            test = paired_test(self._measure, leader, signal, Period(later_cutoff))
            if test and test.gap.value > math.sqrt(test.gap.variance):
                self._eliminate(place, signal, leader, later_cutoff)
                return False
        return True

    def run(self, finalists: int, challengers: Collection[str] = ()) -> dict[str, RacePlace]:
        """Return each model's place after the race: leader, finalist or eliminated.

        The `challengers` join after the others have raced, and meet only the leaders, so they cost the others no call.
        """
        places: dict[str, RacePlace] = {}
        entries: dict[str, RankingEntry] = {}
        listed = sorted(key for key in self._in_final if key not in challengers)
        self._final(self._halve(listed, finalists), places, entries, finalists)
        for key in (key for key in challengers if key in self._in_final):
            leaders = self._leaders(entries)
            if len(leaders) < LEADERS or self._survives(key, entries[leaders[-1]]):
                self._final([key], places, entries, finalists=0)
        return places | self._eliminated
