"""An estimate with its uncertainty, and the correction for many comparisons."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr, stdtrit

ALPHA = 0.05


@dataclass(frozen=True)
class Interval:
    value: float
    lo: float
    hi: float

    @classmethod
    def around(cls, value: float, half_width: float, lowest: float, highest: float) -> "Interval":
        """Clipped to the values that the measure can take."""
        ends = value, value - half_width, value + half_width
        return cls(*(float(min(max(end, lowest), highest)) for end in ends))


@dataclass(frozen=True)
class Estimate:
    """`freedom` is the degrees of freedom of `variance`. With none, nothing is known."""

    value: float
    variance: float
    freedom: float

    def __sub__(self, other: "Estimate") -> "Estimate":
        """The difference of two independent estimates, with Welch's degrees of freedom."""
        variance, freedom = self.variance + other.variance, min(self.freedom, other.freedom)
        if variance and freedom:
            freedom = variance**2 / sum(part.variance**2 / part.freedom for part in (self, other))
        return Estimate(self.value - other.value, variance, freedom)

    def quantile(self, tail: float = ALPHA / 2) -> float:
        return float(stdtrit(self.freedom, 1 - tail))

    @property
    def p_positive(self) -> float:
        """The one-sided p-value against a true value of zero."""
        if not self.freedom or not self.variance:
            return 1.0
        return float(stdtr(self.freedom, -self.value / math.sqrt(self.variance)))

    @property
    def p_nonzero(self) -> float:
        return min(2 * Estimate(abs(self.value), self.variance, self.freedom).p_positive, 1.0)

    @property
    def half_width(self) -> float:
        """Of the 95% interval, by Student's t."""
        return self.quantile() * math.sqrt(self.variance) if self.freedom else math.inf

    def interval(self, lowest: float = -1.0, highest: float = 1.0) -> Interval:
        return Interval.around(self.value, self.half_width, lowest, highest)


# What no rows tell.
UNKNOWN = Estimate(0.0, 0.0, 0)


def wilson(share: float, size: float, quantile: float) -> Interval:
    """Wilson's score interval for a share of `size` independent rows, which keeps its coverage near 0 and 1."""
    shrinkage = quantile**2 / size
    centre = (share + shrinkage / 2) / (1 + shrinkage)
    half_width = math.sqrt(shrinkage * share * (1 - share) + shrinkage**2 / 4) / (1 + shrinkage)
    return Interval(share, max(min(centre - half_width, share), 0.0), min(max(centre + half_width, share), 1.0))


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's step-down correction for many tests. Returns the adjusted p-values, in the order given."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1).tolist()
