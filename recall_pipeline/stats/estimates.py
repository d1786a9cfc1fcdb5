"""An estimate with its uncertainty, and the correction for many comparisons."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr, stdtrit

ALPHA = 0.05


@dataclass(frozen=True)
class Interval:
    """A value with the lower and upper ends of its 95% interval."""

    value: float
    lo: float
    hi: float

    @classmethod
    def around(cls, value: float, half_width: float, lowest: float, highest: float) -> "Interval":
        """Return `value` plus and minus `half_width`, with all three clipped to lie from `lowest` to `highest`."""
        ends = value, value - half_width, value + half_width
        return cls(*(float(min(max(end, lowest), highest)) for end in ends))


@dataclass(frozen=True)
class Estimate:
    """A value, the variance of that value, and the variance's degrees of freedom. With 0 of those, nothing is known."""

    value: float
    variance: float
    freedom: float

    def __sub__(self, other: "Estimate") -> "Estimate":
        """Return the difference of two independent estimates, with Welch's degrees of freedom."""
        variance, freedom = self.variance + other.variance, min(self.freedom, other.freedom)
        if variance and freedom:
            freedom = variance**2 / sum(part.variance**2 / part.freedom for part in (self, other))
        return Estimate(self.value - other.value, variance, freedom)

    def quantile(self, tail: float = ALPHA / 2) -> float:
        """Return the critical value of Student's t that has the probability `tail` above it."""
        return float(stdtrit(self.freedom, 1 - tail))

    @property
    def p_positive(self) -> float:
        """Return the p-value of a one-sided t-test that the true value is above 0. It is 1 if nothing is known."""
        if not self.freedom or not self.variance:
            return 1.0
        return float(stdtr(self.freedom, -self.value / math.sqrt(self.variance)))

    @property
    def p_nonzero(self) -> float:
        """Return the p-value of a two-sided t-test against a true value of 0."""
        return min(2 * Estimate(abs(self.value), self.variance, self.freedom).p_positive, 1.0)

    @property
    def half_width(self) -> float:
        """Return half the width of the 95% interval, by Student's t. It is infinite if nothing is known."""
        return self.quantile() * math.sqrt(self.variance) if self.freedom else math.inf

    def interval(self, lowest: float = -1.0, highest: float = 1.0) -> Interval:
        """Return the value with its 95% interval by Student's t, clipped to lie from `lowest` to `highest`."""
        return Interval.around(self.value, self.half_width, lowest, highest)


# The estimate from no rows.
UNKNOWN = Estimate(0.0, 0.0, 0)


def wilson(share: float, size: float, quantile: float) -> Interval:
    """Return Wilson's score interval for a share of `size` independent rows, at the critical value `quantile`.

    Unlike the normal interval, it keeps its coverage for shares near 0 and 1.
    """
    shrinkage = quantile**2 / size
    centre = (share + shrinkage / 2) / (1 + shrinkage)
    half_width = math.sqrt(shrinkage * share * (1 - share) + shrinkage**2 / 4) / (1 + shrinkage)
    return Interval(share, max(min(centre - half_width, share), 0.0), min(max(centre + half_width, share), 1.0))


def holm(p_values: Sequence[float], tests: int = 0) -> list[float]:
    """Return the p-values adjusted by Holm's step-down correction for many tests, in the order given.

    If there were more `tests` than p-values, each of the others counts as one that found nothing.
    """
    order = np.argsort(p_values)
    remaining = max(tests, len(order)) - np.arange(len(order))
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.asarray(p_values)[order] * remaining)
    return np.minimum(adjusted, 1).tolist()
