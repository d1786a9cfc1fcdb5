"""The Brier score of stated probabilities."""

import numpy as np

from recall_pipeline.metrics.panel import Panel
from recall_pipeline.stats.score_series import ScoreSeries

# No one row counts as more standard deviations than this. A model that is seldom sure would otherwise seem to remember
# in 1.3% of studies, from one lucky bold answer. With this it does in 0.3%.
_MOST_DEVIATIONS = 4


def brier(panel: Panel, probability: np.ndarray, rows: np.ndarray) -> ScoreSeries:
    """Return the Brier score on `rows`: the mean squared error of the probability of up or yes. Lower is better.

    A row with no probability counts as one half, and a flat outcome is left out.
    """
    errors = (np.nan_to_num(probability, nan=0.5) - (panel.directions > 0)) ** 2
    return ScoreSeries(panel.timeline, np.where(rows & (panel.directions != 0), errors, np.nan))


def brier_skill(panel: Panel, probability: np.ndarray, rows: np.ndarray) -> ScoreSeries:
    """Return the Brier skill score: 1 less the Brier score over that of these rows' base rate. Higher is better.

    The probabilities are first shifted to have the base rate as their mean, so that a constant bias towards "yes" earns
    nothing in a period with more of them. The series is empty if all outcomes are the same.
    """
    rows, values = rows & ~np.isnan(probability) & (panel.directions != 0), np.full(len(panel), np.nan)
    stated, happened = probability[rows], panel.directions[rows] > 0
    if happened.all() or not happened.any():
        return ScoreSeries(panel.timeline, values)
    # Rounded, or what is left of a constant probability would follow the outcomes, however small it is.
    stated, surprise = (stated - stated.mean()).round(12), happened - happened.mean()
    values[rows] = (surprise**2 - (surprise - stated) ** 2) / surprise.var()
    return ScoreSeries(panel.timeline, values, (np.abs(values[rows]).max() / _MOST_DEVIATIONS) ** 2)
