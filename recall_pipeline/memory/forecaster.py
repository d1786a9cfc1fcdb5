"""A forecaster with no language model in it. It can't remember, so its fall shows a change in difficulty."""

import numpy as np
import pandas as pd

from recall_pipeline.metrics.panel import Panel
from recall_pipeline.mia.words import bag_of_words

FOLDS = 5
_MAX_TRAINING_ROWS = 10_000


def previous_outcomes(panel: Panel) -> np.ndarray:
    """Return, for each row, its subject's latest direction that was known at its entry, or 0 if there is none."""
    timeline, previous = panel.timeline, np.zeros(len(panel))
    rows = np.flatnonzero(timeline.dated)
    # One number that sorts by subject, and then by time.
    asked_at = panel.subjects[rows] * 2 * len(panel) + timeline.steps[rows]
    known_at = asked_at + timeline.spans[rows]
    order = np.argsort(known_at, kind="stable")
    latest = np.searchsorted(known_at[order], asked_at, "right") - 1
    source = rows[order[latest]]
    is_its_own = (latest >= 0) & (panel.subjects[source] == panel.subjects[rows])
    previous[rows] = np.where(is_its_own, panel.directions[source], 0)
    return previous


def forecaster_signal(panel: Panel, prompts: pd.Series) -> np.ndarray:
    """Return a signal for each row from a ridge regression on its prompt's words and its subject's last outcome.

    The regression is cross-fitted: each fold of blocks of dates is predicted from the other folds.
    """
    previous = previous_outcomes(panel)
    folds = panel.timeline.dependence.blocks(np.arange(len(panel))) % FOLDS
    if (prompts == "").all():
        # With no words, it repeats or reverses the previous outcome, whichever did better in the other folds.
        agreement = np.bincount(folds, previous * panel.directions)
        return previous * np.sign(agreement.sum() - agreement)[folds]
    from scipy import sparse
    from sklearn.linear_model import Ridge

    inputs = sparse.hstack([bag_of_words(prompts, whole_numbers=False), previous[:, None]], format="csr")
    signal = np.zeros(len(panel))
    shuffled = np.random.default_rng(panel.timeline.seed).permutation(len(panel))
    for fold in np.unique(folds):
        training = shuffled[folds[shuffled] != fold][:_MAX_TRAINING_ROWS]
        if len(training):
            targets = panel.directions[training]
            fitted = Ridge().fit(inputs[training], targets - targets.mean())
            signal[folds == fold] = fitted.predict(inputs[folds == fold])
    return signal
