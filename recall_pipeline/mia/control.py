"""The control baseline: what a model's features look like on text that it cannot have seen."""

import math
from dataclasses import dataclass

import numpy as np

from recall_pipeline.mia.features import DEVIATION_FLOOR, FEATURES, MiaFeatures, as_row


@dataclass(frozen=True)
class ControlBaseline:
    """Each feature's mean and deviation on `n_valid` control texts. It `is_calibrated` with `min_valid` of them."""

    model: str
    n_valid: int
    feature_means: dict[str, float | None]
    feature_stds: dict[str, float | None]
    is_calibrated: bool
    min_valid: int = 50
    evidence: str | None = None


def fit_baseline(model: str, features: np.ndarray, min_valid: int, evidence: str) -> ControlBaseline:
    """Return each feature's mean and population standard deviation over the control texts that have features."""
    valid = features[~np.isnan(features[:, 0])]
    means: dict[str, float | None] = {}
    deviations: dict[str, float | None] = {}
    for name, column in zip(FEATURES, valid.T, strict=True):
        values = column[~np.isnan(column)]
        means[name] = float(values.mean()) if len(values) else None
        deviations[name] = max(float(values.std()), DEVIATION_FLOOR) if len(values) else None
    return ControlBaseline(model, len(valid), means, deviations, len(valid) >= min_valid, min_valid, evidence)


def z_scores(features: np.ndarray, baseline: ControlBaseline) -> np.ndarray:
    """Return the features less the baseline's means, over its deviations. What either lacks gives NaN."""
    means = np.array([baseline.feature_means.get(name) for name in FEATURES], dtype=float)
    deviations = np.array([baseline.feature_stds.get(name) for name in FEATURES], dtype=float)
    return (features - means) / np.maximum(deviations, DEVIATION_FLOOR)


def standardise(features: MiaFeatures, baseline: ControlBaseline) -> dict[str, float | None]:
    """Return each feature's z-score against the control baseline, by name, or None where either lacks it."""
    scores = z_scores(as_row(features), baseline).tolist()
    return {name: None if math.isnan(z) else z for name, z in zip(FEATURES, scores, strict=True)}
