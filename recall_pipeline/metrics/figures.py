"""Estimates that are worth showing, and ratios of two sums."""

import numpy as np

from recall_pipeline.stats.estimates import Interval
from recall_pipeline.stats.score_series import ScoreSeries
from recall_pipeline.stats.timeline import Timeline

# A figure from fewer bets than this is not given.
FEWEST_BETS = 30
NO_LIMIT = 1e9


def figure(series: ScoreSeries, lowest: float = -1.0, highest: float = 1.0) -> Interval | None:
    """Return the series' mean with its 95% interval, clipped to the limits. None with too few dates for one."""
    if not series.estimate.freedom:
        return None
    return series.estimate.interval(lowest, highest)


def unbounded_figure(series: ScoreSeries) -> Interval | None:
    """Return the series' mean with its 95% interval, unclipped. None with too few dates for one."""
    return figure(series, -NO_LIMIT, NO_LIMIT)


def ratio(timeline: Timeline, numerators: np.ndarray, denominators: np.ndarray) -> ScoreSeries:
    """Return terms whose mean is the numerators' sum over the denominators', linearised by the delta method.

    A row whose numerator is NaN is left out. The series is empty unless the denominators have a positive sum.
    """
    known = ~np.isnan(numerators)
    total = denominators[known].sum()
    if total <= 0:
        return ScoreSeries(timeline, np.full(len(numerators), np.nan))
    value = numerators[known].sum() / total
    return ScoreSeries(timeline, value + (numerators - value * denominators) * known.sum() / total)
