"""Means and shares of rows, with standard errors that allow for the dependence between those rows."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from recall_pipeline.stats.estimates import UNKNOWN, Estimate, Interval, wilson
from recall_pipeline.stats.variance import Variance, clustered_variance, effective_count, long_run_variance

_MOST_BLOCKS = 128
_OVERLAPS_A_BLOCK = 4
# A short sample is cut into this many blocks, if each is then at least two overlaps long.
_FEW_BLOCKS = 4
_COIN_VARIANCE = 0.25
# Prior chances that different subjects' overlapping outcomes share no risk, and that signals don't load on one.
_OUTCOMES_UNRELATED, _SIGNALS_UNRELATED = 0.7, 0.2
# Subjects count as asked once if their effective number is this share of the rows, since a file may hold a few twice.
_ASKED_ONCE = 0.9


def are_asked_once(subjects: np.ndarray) -> bool:
    """Return whether nearly every row is the only one of its subject. A row with no subject, which is 0, is."""
    sizes = np.concatenate([np.bincount(subjects)[1:], np.ones(np.count_nonzero(subjects == 0), int)])
    return effective_count(sizes) >= _ASKED_ONCE * len(subjects)


@dataclass(frozen=True, eq=False)
class Dependence:
    """How a study's rows depend on each other: by a shared time of entry, overlapping outcomes or a shared subject.

    `steps` numbers each row's time of entry in order. `subjects` numbers its subject from 1, with 0 for none.
    `outcomes` has its outcome. `overlap` is how many consecutive times of entry one outcome can affect.

    In the methods, `rows` is a mask over all rows or their positions, and `values` holds one number for each of those.
    """

    steps: np.ndarray
    subjects: np.ndarray
    outcomes: np.ndarray
    overlap: int

    def blocks(self, rows: np.ndarray) -> np.ndarray:
        """Return the number, from 0, of each row's block: a run of consecutive times of entry.

        A block is several overlaps long, so that different blocks are nearly independent.
        """
        steps = self.steps[rows]
        steps = steps - steps.min()
        span = count = int(steps.max()) + 1
        if self.overlap > 1:
            overlaps = span // self.overlap
            count = max(overlaps // _OVERLAPS_A_BLOCK, min(overlaps // 2, _FEW_BLOCKS), 1)
        blocks = steps * min(count, _MOST_BLOCKS) // span
        # Renumber, to skip the blocks that hold none of these rows.
        return (np.cumsum(np.bincount(blocks) > 0) - 1)[blocks]

    def _long_run_variance(
        self, values: np.ndarray, rows: np.ndarray, chance_unrelated: float
    ) -> tuple[Variance, float]:
        deviations, steps, subjects = values - values.mean(), self.steps[rows], self.subjects[rows]
        sizes = np.bincount(steps)
        used = sizes > 0
        # These rows may use only some of the study's times of entry, and then an outcome overlaps fewer of them.
        overlap = float(1 + (self.overlap - 1) * np.count_nonzero(used) / (np.ptp(steps) + 1))
        # Subjects that never recur show nothing of dependence over time. If they are unrelated, there is none.
        by_subject = Variance(0.0, 0)
        if overlap > 1 and subjects.all() and not are_asked_once(subjects):
            by_subject = clustered_variance(deviations, subjects * _MOST_BLOCKS + self.blocks(rows))
        sums = np.bincount(steps, deviations)[used]
        return long_run_variance(sums, sizes[used], overlap, by_subject, chance_unrelated)

    @cached_property
    def _outcomes_variance(self) -> tuple[Variance, float]:
        every_row = np.ones(len(self.steps), bool)
        return self._long_run_variance(self.outcomes.astype(float), every_row, _OUTCOMES_UNRELATED)

    def variance_of_sum(self, values: np.ndarray, rows: np.ndarray) -> Variance:
        """Return the variance of the sum of `values`, clustered by time and by subject, with `long_run_variance`.

        Different subjects' values can share a risk only if their outcomes do, so the outcomes set the prior for that.
        """
        outcomes_unrelated = self._outcomes_variance[1]
        chance_unrelated = outcomes_unrelated + (1 - outcomes_unrelated) * _SIGNALS_UNRELATED
        return self._long_run_variance(values, rows, chance_unrelated)[0]

    @cached_property
    def _rows_an_entry(self) -> float:
        return len(self.steps) / float(self.steps.max() + 1)

    @cached_property
    def cluster_size(self) -> float:
        """Return how many rows hold as much information as one independent outcome: Kish's design effect."""
        clustered, independent = self._outcomes_variance[0], self.outcomes.var() * len(self.outcomes)
        if not independent or not clustered.freedom:
            return self._rows_an_entry
        return max(float(clustered.value / independent), 1.0)

    def _design_effect(self, values: np.ndarray, rows: np.ndarray, least_variance: float) -> tuple[float, float]:
        """Return the variance of the sum over that of independent values, at least 1; and its degrees of freedom."""
        clustered, independent = self.variance_of_sum(values, rows), float(values.var()) * len(values)
        # Add one pseudo-cluster with the null variance. Otherwise a model that is right on each of a few dates
        # has no variance between dates, and its rows would count as independent.
        size = min(self.cluster_size, self._rows_an_entry)
        added = least_variance * size
        if not independent + added:
            return 1.0, clustered.freedom
        return max((clustered.value + added * size) / (independent + added), 1.0), clustered.freedom

    def mean(self, values: np.ndarray, rows: np.ndarray, least_variance: float = 0.0) -> Estimate:
        """Return the mean of `values`, with the variance of independent rows times their design effect.

        One row's variance is taken to be at least `least_variance`. Pass its value under the null hypothesis, which a
        small sample may understate.
        """
        if not len(values):
            return UNKNOWN
        effect, freedom = self._design_effect(values, rows, least_variance)
        variance = effect * max(float(values.var()), least_variance) / len(values)
        return Estimate(float(values.mean()), variance, freedom)

    def cautious_mean(self, values: np.ndarray, rows: np.ndarray, least_variance: float = 0.0) -> Estimate:
        """Return `mean`, but where outcomes overlap, with no more degrees of freedom than the blocks less one.

        This is for tests that accuse a model. They use very small p-values, where the fitted variance is least exact.
        """
        found = self.mean(values, rows, least_variance)
        if self.overlap == 1 or not found.freedom:
            return found
        return replace(found, freedom=min(found.freedom, max(float(self.blocks(rows).max()), 1.0)))

    def share(self, hits: np.ndarray, rows: np.ndarray) -> Interval:
        """Return the share of `hits` that are true, with Wilson's 95% interval for the effective number of rows."""
        effect, freedom = self._design_effect(hits.astype(float), rows, _COIN_VARIANCE)
        share = float(hits.mean())
        if not freedom:
            return Interval(share, 0.0, 1.0)
        return wilson(share, len(hits) / effect, Estimate(share, 0, freedom).quantile())
