"""Intervals and tests that stay valid however often they are looked at: asymptotic confidence sequences.

The boundary is Robbins' two-sided normal mixture (Waudby-Smith et al., "Time-uniform central limit theory").
"""

import math

from scipy.special import ndtr, ndtri

from recall_pipeline.stats.estimates import ALPHA, Estimate, Interval

# The sequence is at its tightest, beside a fixed-sample interval, after this many dates: half a year of trading.
TUNED_TO_DATES = 125
# The mixture's variance there, as a multiple of the estimate's. It solves r - log(1 + r) = -2 log(ALPHA).
_BEST_RATIO = 8.21


def _mixture_ratio(dates: int) -> float:
    return _BEST_RATIO * dates / TUNED_TO_DATES


def boundary(dates: int) -> float:
    """How many standard errors from the truth a normal mean ever gets in only 5% of all records, at this date."""
    ratio = _mixture_ratio(dates)
    return math.sqrt((1 + 1 / ratio) * (math.log1p(ratio) - 2 * math.log(ALPHA)))


def sequence_half_width(estimate: Estimate, dates: int) -> float:
    """The variance is estimated, so this takes Student's quantile with the boundary's tail."""
    tail = float(ndtr(-boundary(dates))) if dates else 0.0
    if not estimate.freedom or 1 - tail == 1:
        return math.inf
    return estimate.quantile(tail) * math.sqrt(estimate.variance)


def sequence_interval(estimate: Estimate, dates: int, lowest: float = -1.0, highest: float = 1.0) -> Interval:
    """Today's interval of the 95% confidence sequence, for an estimate from this many dates."""
    return Interval.around(estimate.value, sequence_half_width(estimate, dates), lowest, highest)


def anytime_p_positive(estimate: Estimate, dates: int) -> float:
    """The lowest level at which the two-sided sequence lies above zero: one over the mixture's likelihood ratio."""
    if estimate.value <= 0 or estimate.p_positive == 1:
        return 1.0
    ratio, z = _mixture_ratio(dates), -float(ndtri(estimate.p_positive))
    return min(math.exp((math.log1p(ratio) - z**2 * ratio / (1 + ratio)) / 2), 1.0)


def is_clearly_below(watched: Estimate, dates: int, fixed: Estimate) -> bool:
    """Whether an estimate that is looked at every day lies below an independent one that is looked at once."""
    return fixed.value - watched.value > math.hypot(sequence_half_width(watched, dates), fixed.half_width)
