"""The outcomes that every model is scored against."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from recall_pipeline.metrics.holdings import Holdings
from recall_pipeline.stats.dependence import are_asked_once
from recall_pipeline.stats.ranks import centred_ranks
from recall_pipeline.stats.timeline import Timeline
from recall_pipeline.tables.numbering import first_rows, group_numbers
from recall_pipeline.tables.subjects import subject_numbers

SUBJECTS_FOR_A_CROSS_SECTION = 5
_ROWS_FOR_OWN_SERIES = 8
_MOST_RETURNS_MISSING = 0.2
# Where a moment's outcomes are all equal this often, the subjects are many names for one outcome.
_SHARED_OUTCOMES = 0.9
# In a dense panel, this share of the rows is about a subject that the moment before had too.
_RECURRING = 0.7
# On fewer dates, no test can tell whether a signal's level wanders, so large dates stay cross-sections.
_SCATTERED_DATES = 20


@dataclass(frozen=True)
class Panel:
    """A study's rows: their timeline, directions (1, 0 or -1) and returns. A missing return is NaN.

    `yes_no` says that the rows are yes/no questions. Rows with the same subject, entry, exit and outcome are one "bet".
    """

    timeline: Timeline
    directions: np.ndarray
    returns: np.ndarray
    yes_no: bool = False

    @classmethod
    def of(cls, rows: pd.DataFrame, seed: int = 0) -> "Panel":
        """Return the panel of a table of rows, as the readers give it. `seed` orders the undated rows."""
        directions = rows["target_direction"].to_numpy(np.int8)
        timeline = Timeline(
            dates=rows["date"].to_numpy("M8[D]"),
            outcome_dates=rows["outcome_date"].to_numpy("M8[D]"),
            entries=rows["entry_time"].to_numpy("M8[s]"),
            exits=rows["exit_time"].to_numpy("M8[s]"),
            earliest=rows["earliest"].to_numpy("M8[D]"),
            outcomes=directions,
            subjects=subject_numbers(rows["subject"]),
            seed=seed,
        )
        if rows["horizon"].any():
            timeline = timeline.with_horizon(int(rows["horizon"].max()))
        return cls(timeline, directions, rows["return"].to_numpy(float), bool(rows["yes_no"].any()))

    def __len__(self) -> int:
        return len(self.directions)

    @property
    def subjects(self) -> np.ndarray:
        """Return each row's subject as a number from 1, with 0 for none."""
        return self.timeline.subjects

    @cached_property
    def has_returns(self) -> bool:
        """Return whether any row has a return."""
        return not np.isnan(self.returns).all()

    @cached_property
    def outcomes(self) -> np.ndarray:
        """Return what signals are correlated with: the returns, or the directions if over a fifth of returns lack.

        A missing return is replaced by the median size of a move, in the row's direction.
        """
        missing = np.isnan(self.returns)
        if missing.mean() > _MOST_RETURNS_MISSING:
            return self.directions.astype(float)
        typical = np.median(np.abs(self.returns[~missing])) if missing.any() else 0
        return np.where(missing, self.directions * typical, self.returns)

    @cached_property
    def outcome_ranks(self) -> np.ndarray:
        """Return each outcome's centred rank among the rows with the same time of entry."""
        return centred_ranks(self.outcomes, self.timeline.steps)

    @cached_property
    def _subject_moments(self) -> pd.Index:
        """Return a number for each row's subject and time of entry. That subject one entry earlier has one less."""
        unnamed = self.subjects.max() + 1 + np.arange(len(self))
        steps = self.timeline.steps
        return pd.Index(np.where(self.subjects, self.subjects, unnamed) * (steps.max() + 2) + steps)

    @cached_property
    def bet_of_row(self) -> np.ndarray | None:
        """Return the number of each row's bet, or None if every row is a bet of its own.

        Rows with the same subject, entry, exit and outcome are one bet.
        """
        if self._subject_moments.is_unique:
            return None
        bets = group_numbers(self._subject_moments.to_numpy(), self.timeline.exits.view(int), self.outcomes)
        return bets if bets.max() + 1 < len(self) else None

    @cached_property
    def _merged(self) -> "Panel":
        assert self.bet_of_row is not None
        first = first_rows(self.bet_of_row)
        return Panel(self.timeline.of(first), self.directions[first], self.returns[first], self.yes_no)

    @property
    def bets(self) -> "Panel":
        """Return the panel with one row for each bet: for each distinct subject, entry, exit and outcome."""
        return self if self.bet_of_row is None else self._merged

    @cached_property
    def is_scattered_questions(self) -> bool:
        """Return whether the rows are yes/no questions that are nearly all asked once, on scattered dates.

        A few large rounds of questions are not scattered. A row with no subject counts as a question of its own,
        unless most dates have equally many of them, and five or more, as a panel does.
        """
        if not self.yes_no or self.has_returns or not are_asked_once(self.subjects):
            return False
        sizes = np.bincount(self.timeline.steps)
        if np.median(sizes) < SUBJECTS_FOR_A_CROSS_SECTION:
            return True
        is_like_a_panel = not self.subjects.any() and np.mean(sizes == np.median(sizes)) > 0.5
        return len(sizes) >= _SCATTERED_DATES and not is_like_a_panel

    @cached_property
    def wide_moments(self) -> np.ndarray:
        """Return a mask of the times of entry that are cross-sections: five or more subjects that can be ranked.

        None is, if the subjects of an entry nearly always share one outcome, or if the rows are scattered questions.
        """
        steps = self.timeline.steps
        if self.is_scattered_questions:
            return np.zeros(steps.max() + 1, bool)
        wide = np.bincount(steps, ~self._subject_moments.duplicated()) >= SUBJECTS_FOR_A_CROSS_SECTION
        if not self._subject_moments.is_unique:
            # One subject with two outcomes over the same span was entered at two times, which the rows don't give.
            spans = group_numbers(self._subject_moments.to_numpy(), self.timeline.exits.view(int))
            wide[steps[self.outcomes != self.outcomes[first_rows(spans)[spans]]]] = False
        all_equal = np.bincount(steps, np.abs(self.outcome_ranks)) == 0
        if wide.any() and all_equal[wide].mean() >= _SHARED_OUTCOMES:
            return np.zeros_like(wide)
        return wide

    @cached_property
    def is_dense(self) -> bool:
        """Return whether this is a dense panel: most rows are in cross-sections, and their subjects keep recurring."""
        steps = self.timeline.steps
        if self.wide_moments[steps].mean() < 0.5:
            return False
        later = (self.subjects > 0) & (steps > 0)
        recurring = (self._subject_moments[later] - 1).isin(self._subject_moments)
        return not later.any() or bool(recurring.mean() >= _RECURRING)

    def series(self, rows: np.ndarray) -> np.ndarray:
        """Return the subject's number for each of these rows, or 0 if the subject has under 8 rows among them."""
        subjects = self.subjects[rows]
        return np.where(np.bincount(subjects)[subjects] >= _ROWS_FOR_OWN_SERIES, subjects, 0)

    @cached_property
    def holdings(self) -> Holdings:
        """Return which positions take over from which, for working out turnover."""
        return Holdings.of(self.timeline, self.wide_moments)
