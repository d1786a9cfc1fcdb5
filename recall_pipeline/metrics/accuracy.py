"""How often a direction is right, and how much more often in one period than another. NaN is an unanswered row."""

import numpy as np

from recall_pipeline.metrics.panel import Panel
from recall_pipeline.stats.estimates import UNKNOWN, Estimate
from recall_pipeline.stats.score_series import ScoreSeries

# A coin's variance. Without this floor, a few rows that all agree would look like certainty.
_COIN = 0.25
_FEW_ROWS = 30


def accuracy(panel: Panel, answers: np.ndarray, rows: np.ndarray) -> ScoreSeries:
    """Return the share of `rows` whose direction is answered rightly, as terms of 1 and 0. No answer is wrong."""
    return ScoreSeries(panel.timeline, np.where(rows, answers == panel.directions, np.nan), _COIN)


def _least_variance(chosen: np.ndarray) -> float:
    return _COIN * _FEW_ROWS / max(int(chosen.sum()), _FEW_ROWS)


def _gap_terms(
    answers: np.ndarray, targets: np.ndarray, before: np.ndarray, after: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return terms for each period, whose means differ by the gap in accuracy at `before`'s mix of outcomes."""
    right, classes = answers == targets, targets + 1
    counts = np.bincount(classes[after], minlength=3)
    guessed = np.bincount(answers[after].astype(int) + 1, minlength=3) / after.sum()
    hit_rates = np.where(counts, np.bincount(classes[after], right[after], 3) / np.maximum(counts, 1), guessed)
    weights = np.bincount(classes[before], minlength=3) / before.sum() / (np.maximum(counts, 1) / after.sum())
    excess = right - hit_rates[classes]
    return excess[before], excess[after] * weights[classes[after]]


def accuracy_gap(
    panel: Panel,
    answers: np.ndarray,
    before: np.ndarray,
    after: np.ndarray,
    control: np.ndarray | None = None,
) -> Estimate:
    """Return the accuracy on the answered rows `before` less that on those `after`, less a control's same gap.

    The later rows are reweighted to the earlier mix of up, flat and down, which is direct standardisation. Otherwise
    always saying "up" would score better in a rising past, with no memory at all.
    """
    answered = ~np.isnan(answers if control is None else answers + control)
    before, after = before & answered, after & answered
    if not before.any() or not after.any():
        return UNKNOWN
    early, late = _gap_terms(answers, panel.directions, before, after)
    if control is not None:
        control_early, control_late = _gap_terms(control, panel.directions, before, after)
        early, late = early - control_early, late - control_late
    mean = panel.timeline.dependence.mean
    return mean(early, before, _least_variance(before)) - mean(late, after, _least_variance(after))
