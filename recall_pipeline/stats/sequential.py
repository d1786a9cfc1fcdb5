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
    """Return the half width of the 95% confidence sequence after so many dates, in standard errors.

    This is Robbins' normal mixture boundary. A running mean ever crosses it in only 5% of records.
    """
    ratio = _mixture_ratio(dates)
    return math.sqrt((1 + 1 / ratio) * (math.log1p(ratio) - 2 * math.log(ALPHA)))


def sequence_half_width(estimate: Estimate, dates: int) -> float:
    """Return the half width of the 95% confidence sequence for an estimate from so many dates.

    The variance is estimated, so the normal boundary is replaced by Student's quantile with the same tail.
    """
    tail = float(ndtr(-boundary(dates))) if dates else 0.0
    if not estimate.freedom or 1 - tail == 1:
        return math.inf
    return estimate.quantile(tail) * math.sqrt(estimate.variance)


def sequence_interval(estimate: Estimate, dates: int, lowest: float = -1.0, highest: float = 1.0) -> Interval:
    """Return the estimate with the interval of its 95% confidence sequence, which stays valid under daily looks."""
    return Interval.around(estimate.value, sequence_half_width(estimate, dates), lowest, highest)


def anytime_p_positive(estimate: Estimate, dates: int) -> float:
    """Return a p-value for a true value above 0 that stays valid under daily looks.

    It is one over the likelihood ratio of Robbins' normal mixture: the lowest level at which the two-sided confidence
    sequence lies above 0.
    """
    if estimate.value <= 0 or estimate.p_positive == 1:
        return 1.0
    ratio, z = _mixture_ratio(dates), -float(ndtri(estimate.p_positive))
    return min(math.exp((math.log1p(ratio) - z**2 * ratio / (1 + ratio)) / 2), 1.0)


def is_clearly_below(watched: Estimate, dates: int, fixed: Estimate) -> bool:
    """Return whether `watched` is below the independent estimate `fixed` by more than their joint 95% margin.

    `watched` comes from `dates` dates and is looked at daily, so its margin is that of a confidence sequence.
    """
    return fixed.value - watched.value > math.hypot(sequence_half_width(watched, dates), fixed.half_width)
