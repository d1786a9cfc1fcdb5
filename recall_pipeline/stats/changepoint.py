"""Whether, and where, a series steps down: the likelihood-ratio test for one change in a mean."""

import datetime as dt
import math
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from recall_pipeline.stats.estimates import ALPHA, Estimate
from recall_pipeline.stats.score_series import ScoreSeries

# The 95% point of the likelihood ratio for a change point's position (Siegmund, 1988).
_LIKELIHOOD_RATIO = 7.35
_FEWEST_DATES_A_SIDE = 4
# A date whose term has no more variance than this, as in a wide panel, can stand alone on one side.
_PRECISE_DATE = 0.1


@dataclass(frozen=True)
class DateRange:
    """An estimated date, with its 95% range."""

    date: dt.date
    lo: dt.date
    hi: dt.date


@dataclass(frozen=True)
class ChangePoint:
    """A fall in a series' mean. `last` is the last day before it.

    `p` is the p-value against no fall at all, corrected for the search over dates. `p_earlier` is the p-value against
    the fall lying before every row that was asked after a given day.
    """

    p: float
    p_earlier: float
    last: DateRange


def _p_of_the_largest(p: float, nearest_edge: float) -> float:
    """Return the p-value of the largest two-sample statistic over all splits (Miller and Siegmund, 1982).

    `p` is that split's uncorrected p-value, and `nearest_edge` is the smallest share of the dates on one side.
    """
    z = -float(ndtri(max(p, 1e-300)))
    if z < 1.5:
        return 1.0
    density = math.exp(-(z**2) / 2) / math.sqrt(2 * math.pi)
    return min(density * (z - 1 / z) * math.log((1 - nearest_edge) / nearest_edge) + 2 * density / z, 1.0)


def step_down(series: ScoreSeries, after: dt.date = dt.date.min) -> ChangePoint | None:
    """Return the likeliest date on which the series' mean falls from a positive level, with its p-values.

    This is the likelihood-ratio test for one change in a mean, over the days on which rows were resolved. The result is
    None if the dates are too few, if there is no such fall, or if the date's 95% range starts before any row that was
    asked after `after` is resolved.
    """
    timeline = series.timeline
    rows = series.rows[timeline.dated[series.rows]]
    days, positions = np.unique(timeline.resolved_on[rows].view(int), return_inverse=True)
    values, is_late = series.values[rows], timeline.clean(after)[rows]
    edge = 1 if series.noise <= _PRECISE_DATE else _FEWEST_DATES_A_SIDE
    if len(days) < max(3 * edge, _FEWEST_DATES_A_SIDE) or not is_late.any():
        return None

    splits = np.arange(edge - 1, len(days) - edge)
    counts, sums = np.bincount(positions).cumsum()[splits], np.bincount(positions, values).cumsum()[splits]
    gaps = sums / counts - (values.sum() - sums) / (len(values) - counts)
    heights = gaps / np.sqrt(1 / counts + 1 / (len(values) - counts))
    best, is_early = int(heights.argmax()), splits < positions[is_late].min()
    if heights[best] <= 0:
        return None
    noise = timeline.dependence.cautious_mean(
        np.where(positions <= splits[best], values - gaps[best], values), rows, series.noise
    )
    variance = noise.variance * len(values)
    if not variance or ndtr(-sums[best] / math.sqrt(variance * counts[best])) >= ALPHA:
        return None

    p_alone = Estimate(heights[best], variance, noise.freedom).p_positive
    p = min(_p_of_the_largest(p_alone, edge / len(days)), p_alone * len(splits))
    ratios = (heights[best] ** 2 - heights.clip(0) ** 2) / variance
    if (ratios[is_early] <= _LIKELIHOOD_RATIO).any():
        return None
    # The chance that a step's likelihood peaks this much higher on one side of its true position.
    p_earlier = math.exp(-ratios[is_early].min(initial=math.inf) / 2)
    likely = splits[ratios <= _LIKELIHOOD_RATIO]
    return ChangePoint(p, p_earlier, DateRange(*days[[splits[best], likely[0], likely[-1]]].view("M8[D]").tolist()))
