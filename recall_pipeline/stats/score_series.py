"""A measure as the mean of one term a row, so that two models can be compared by a paired test."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from recall_pipeline.stats.estimates import Estimate
from recall_pipeline.stats.timeline import Timeline


@dataclass(frozen=True)
class ScoreSeries:
    """A measure, such as the IC, written as the mean of one term for each row of a timeline.

    `values` holds the terms, with NaN for a row that has none. A term's variance is taken to be at least `noise`, which
    is its variance for a signal with no skill.
    """

    timeline: Timeline
    values: np.ndarray
    noise: float = 0.0

    @cached_property
    def rows(self) -> np.ndarray:
        """Return the positions of the rows that have a term."""
        return np.flatnonzero(~np.isnan(self.values))

    @cached_property
    def estimate(self) -> Estimate:
        """Return the mean of the terms, with a variance that allows for dependence between rows."""
        return self.timeline.dependence.mean(self.values[self.rows], self.rows, self.noise)

    def __sub__(self, other: "ScoreSeries") -> Estimate:
        """Return this mean less the other, paired on the rows that both have.

        If they share under half of the shorter one's rows, they are compared as independent samples, by Welch's test.
        """
        if self.timeline is not other.timeline:
            return self.estimate - other.estimate
        gaps = self.values - other.values
        shared = np.count_nonzero(~np.isnan(gaps))
        if not shared or 2 * shared < min(len(self.rows), len(other.rows)):
            return self.estimate - other.estimate
        # Floor the variance at what one large difference would give, so that a few equal differences prove nothing.
        return ScoreSeries(self.timeline, gaps, 4 * max(self.noise, other.noise) / shared).estimate
