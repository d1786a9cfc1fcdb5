"""A measure as the mean of one term a row, so that two models can be compared by a paired test."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from recall_pipeline.stats.estimates import Estimate
from recall_pipeline.stats.timeline import Timeline


@dataclass(frozen=True)
class ScoreSeries:
    """One value for each of a timeline's rows, and NaN where there is none. `noise` is a term's least variance."""

    timeline: Timeline
    values: np.ndarray
    noise: float = 0.0

    @cached_property
    def rows(self) -> np.ndarray:
        return np.flatnonzero(~np.isnan(self.values))

    @cached_property
    def estimate(self) -> Estimate:
        return self.timeline.dependence.mean(self.values[self.rows], self.rows, self.noise)

    def __sub__(self, other: "ScoreSeries") -> Estimate:
        """The difference of the means: paired on the rows that both have, or by Welch's test if those are few."""
        if self.timeline is not other.timeline:
            return self.estimate - other.estimate
        gaps = self.values - other.values
        shared = np.count_nonzero(~np.isnan(gaps))
        if not shared or 2 * shared < min(len(self.rows), len(other.rows)):
            return self.estimate - other.estimate
        # As if one more term differed, so that a handful of differences proves nothing.
        return ScoreSeries(self.timeline, gaps, 4 * max(self.noise, other.noise) / shared).estimate
