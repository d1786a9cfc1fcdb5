"""When each row's position is entered and left, and how far the rows' outcomes overlap in time.

A "moment" is one of the distinct times at which rows are entered, and a row's "step" is its moment's number.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from recall_pipeline.stats.calendar import Calendar, end_of_day
from recall_pipeline.stats.dependence import Dependence
from recall_pipeline.stats.periods import RowDates
from recall_pipeline.stats.ranks import centred

# An autocorrelation above this shows an overlap. Returns that overlap by half have 0.5.
_PLAIN_OVERLAP = 0.25
# Where horizons are mixed, this quantile of them decides how far rows can depend on each other.
_LONG_HORIZONS = 0.9
# Rows are intraday bars if a subject goes both up and down on this share of its days. Else a day has one outcome.
_DAYS_WITH_BARS = 0.05
_SUBJECTS_TO_EXAMINE = 50


def _distinct(times: np.ndarray) -> np.ndarray:
    return np.unique(times.view(int)).view(times.dtype)


def _positions(among: np.ndarray, times: np.ndarray) -> np.ndarray:
    return np.searchsorted(among.view(int), times.view(int))


def _subject_sequences(outcomes: np.ndarray, subjects: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Return the first subjects' outcomes, less each one's mean, in order of subject and then of time."""
    rows = np.flatnonzero((subjects > 0) & (subjects <= _SUBJECTS_TO_EXAMINE))
    # One key for each subject and moment, which sorts by subject and then by time.
    moment_count = steps.max(initial=0) + 1
    keys = subjects[rows] * moment_count + steps[rows]
    _, first_of_each = np.unique(keys, return_index=True)
    rows = rows[first_of_each]
    return centred(outcomes[rows], subjects[rows])


def _first_uncorrelated_lag(sequences: Sequence[np.ndarray], moments: int, least_correlation: float) -> int:
    """Return the first lag at which none of these centred sequences has an autocorrelation beyond chance.

    The result is 1 unless the autocorrelation at lag 1 is also above `least_correlation`.
    """

    def is_correlated(lag: int, correlation: float) -> bool:
        return any(each[lag:] @ each[:-lag] > (each @ each) * correlation + 1e-9 for each in sequences)

    chance = 2 / np.sqrt(max(moments, 1))
    lag, needed = 1, max(chance, least_correlation)
    while lag < moments // 10 and is_correlated(lag, needed):
        lag, needed = lag + 1, chance
    return lag


@dataclass(frozen=True, eq=False)
class Timeline(RowDates):
    """A study's rows in order of time. Each array has one value a row.

    `entries` and `exits` are `datetime64[s]`, with NaT for unknown. `subjects` numbers the subjects from 1, with 0 for
    none. `outcomes` is used only to see how far rows depend on each other.
    """

    entries: np.ndarray
    exits: np.ndarray
    outcomes: np.ndarray
    subjects: np.ndarray
    seed: int = 0
    # Where given, these replace the `steps` and the `overlap` that would be worked out from the rows.
    known_steps: np.ndarray | None = None
    known_overlap: int | None = None

    @classmethod
    def of_days(
        cls,
        dates: np.ndarray,
        outcomes: np.ndarray,
        outcome_dates: np.ndarray | None = None,
        subjects: np.ndarray | None = None,
        seed: int = 0,
    ) -> "Timeline":
        """Return the timeline of rows that are entered and left at the end of a day."""
        outcome_dates = np.full_like(dates, "NaT") if outcome_dates is None else outcome_dates
        subjects = np.zeros(len(dates), int) if subjects is None else subjects
        return cls(dates, outcome_dates, dates, end_of_day(dates), end_of_day(outcome_dates), outcomes, subjects, seed)

    def of(self, rows: np.ndarray) -> "Timeline":
        """Return the timeline of these rows alone. `rows` is a mask or their positions."""
        columns = "dates", "outcome_dates", "entries", "exits", "earliest", "outcomes", "subjects"
        return Timeline(**{name: getattr(self, name)[rows] for name in columns}, seed=self.seed)

    def with_horizon(self, horizon: int) -> "Timeline":
        """Return a copy in which each dated row with no exit is left `horizon` calendar steps after its entry."""
        exits = self._filled_exits(horizon)
        days_later = exits.astype("M8[D]") - self.entries.astype("M8[D]")
        outcome_dates = np.where(np.isnat(self.exits), self.dates + days_later, self.outcome_dates)
        return replace(self, exits=exits, outcome_dates=outcome_dates)

    @cached_property
    def days(self) -> np.ndarray:
        """Return the rows' distinct dates, in order."""
        return _distinct(self.dates[self.dated])

    @cached_property
    def calendar(self) -> Calendar:
        """Return the calendar of the distinct times of entry."""
        moments, has_bars = _distinct(self.entries[self.dated]), False
        if len(moments) > len(self.days):
            subject_days = pd.factorize(self.subjects * 2**20 + self.dates.view(int).clip(-(2**19)))[0]
            ups_less_downs = np.bincount(subject_days, np.sign(self.outcomes))
            goes_both_ways = np.abs(ups_less_downs) < np.bincount(subject_days, self.outcomes != 0)
            has_bars = bool(goes_both_ways.mean() > _DAYS_WITH_BARS)
        return Calendar(moments, has_bars)

    @cached_property
    def steps(self) -> np.ndarray:
        """Return the number, from 0, of each row's time of entry. Each undated row gets its own, after the rest."""
        if self.known_steps is not None:
            return self.known_steps
        moments = self.calendar.moments
        steps = _positions(moments, self.entries)
        # Shuffled, since a file may be sorted by its outcomes.
        steps[~self.dated] = len(moments) + np.random.default_rng(self.seed).permutation((~self.dated).sum())
        return steps

    @cached_property
    def day_numbers(self) -> np.ndarray:
        """Return the position of each row's date in `days`. Each undated row gets a higher number of its own."""
        return np.where(self.dated, _positions(self.days, self.dates), len(self.days) + self.steps)

    def count_dates(self, rows: np.ndarray) -> int:
        """Return how many distinct dates these rows have. Each undated row counts as one."""
        return int(np.count_nonzero(np.bincount(self.day_numbers[rows])))

    @cached_property
    def by_moment(self) -> "Timeline":
        """Return a timeline with one row for each time of entry, with its rows' latest exit and mean outcome."""
        count = self.steps.max() + 1
        example = np.empty(count, int)
        example[self.steps] = np.arange(len(self.steps))

        def latest(times: np.ndarray) -> np.ndarray:
            found = times[example]
            np.maximum.at(found.view(int), self.steps, times.view(int))
            return found

        return replace(
            self.of(example),
            outcome_dates=latest(self.outcome_dates),
            exits=latest(self.held_until),
            outcomes=self.moment_means(self.outcomes),
            subjects=np.zeros(count, int),
            known_steps=np.arange(count),
            known_overlap=self.overlap,
        )

    def moment_means(self, values: np.ndarray) -> np.ndarray:
        """Return the mean of `values` at each time of entry, ignoring NaN. An entry with no value gets NaN."""
        known = ~np.isnan(values)
        with np.errstate(invalid="ignore"):
            return np.bincount(self.steps, np.where(known, values, 0)) / np.bincount(self.steps, known)

    @cached_property
    def has_exits(self) -> bool:
        """Return whether any dated row states its exit."""
        return bool((self.dated & ~np.isnat(self.exits)).any())

    def _persistence(self, steps: np.ndarray, least_correlation: float = 0.0) -> int:
        """Return for how many of these steps the outcomes stay autocorrelated, which shows an undeclared overlap."""
        steps, outcomes, subjects = steps[self.dated], self.outcomes[self.dated], self.subjects[self.dated]
        means = np.bincount(steps, outcomes) / np.bincount(steps)
        sequences = [means - means.sum() / max(len(means), 1)]
        if not self.has_exits and len(steps) > len(means):
            # Market-neutral outcomes have a constant mean, so only each subject's own series shows their overlap.
            sequences.append(_subject_sequences(outcomes, subjects, steps))
        return _first_uncorrelated_lag(sequences, len(means), least_correlation)

    @cached_property
    def guessed_horizon(self) -> int:
        """Return a horizon for rows with no exits: the calendar steps for which outcomes are clearly autocorrelated."""
        return self._persistence(self.steps if self.calendar.step == "bar" else self.day_numbers, _PLAIN_OVERLAP)

    def _filled_exits(self, horizon: int) -> np.ndarray:
        exits, lacking = self.exits.copy(), self.dated & np.isnat(self.exits)
        if lacking.any():
            exits[lacking] = self.calendar.after(horizon)[self.steps[lacking]]
        return exits

    @cached_property
    def held_until(self) -> np.ndarray:
        """Return each dated row's exit. A missing one follows from the others' median hold, or `guessed_horizon`."""
        if not self.has_exits:
            return self._filled_exits(self.guessed_horizon)
        known = self.dated & ~np.isnat(self.exits)
        if known.all():
            return self.exits
        return np.where(known, self.exits, self.entries + np.median((self.exits - self.entries)[known]))

    @cached_property
    def spans(self) -> np.ndarray:
        """Return how many times of entry each row is held over, its own included."""
        later = _positions(self.calendar.moments, self.held_until) - self.steps
        return np.where(self.dated, np.maximum(later, 1), 1)

    @cached_property
    def horizon(self) -> int:
        """Return the median number of times of entry that a position is held over."""
        return round(float(np.median(self.spans[self.dated]))) if self.dated.any() else 1

    @cached_property
    def overlap(self) -> int:
        """Return how many consecutive times of entry one outcome can affect. It is 1 if outcomes don't overlap.

        That is the larger of the long holds' span and the lag up to which the outcomes are autocorrelated.
        """
        if self.known_overlap is not None:
            return self.known_overlap
        if not self.dated.any():
            return 1
        long_span = int(np.quantile(self.spans[self.dated], _LONG_HORIZONS, method="lower"))
        return max(long_span, self._persistence(self.steps))

    @cached_property
    def dependence(self) -> Dependence:
        """Return the object that estimates means and shares of these rows, with their standard errors."""
        return Dependence(self.steps, self.subjects, self.outcomes, self.overlap)
