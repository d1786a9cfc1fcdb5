"""The memorisation calibrator: a logistic regression from standardised features to p_memorized."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from recall_pipeline.mia.control import ControlBaseline, z_scores
from recall_pipeline.mia.features import CORE_FEATURES, FEATURES, MiaFeatures, as_row

FOLDS = 5


@dataclass(frozen=True)
class MCSCalibrator:
    """A fitted classifier of memorised text. `is_weak` says that its AUC on held-out rows is under the minimum."""

    model: str
    classifier: Any
    feature_order: list[str]
    holdout_auc: float
    is_weak: bool

    def predict_proba(self, features: MiaFeatures, baseline: ControlBaseline) -> float:
        """Return p_memorized for one text: the logistic regression's probability, from its features' z-scores.

        Raise ValueError if a core feature is missing from the features or the baseline.
        """
        scores = z_scores(as_row(features), baseline)
        needed = [name for name in self.feature_order if name in CORE_FEATURES]
        missing = [name for name in needed if np.isnan(scores[FEATURES.index(name)])]
        if missing:
            raise ValueError(f"{', '.join(missing)} is missing from the features or the baseline")
        return float(self.probabilities(scores[None])[0])

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        """Return p_memorized for each row of z-scores, or NaN without core features. A missing ref_delta is z = 0."""
        result = np.full(len(scores), np.nan)
        valid = ~np.isnan(scores[:, 0])
        if valid.any():
            inputs = np.nan_to_num(ordered(scores[valid], self.feature_order))
            result[valid] = np.asarray(self.classifier.predict_proba(inputs))[:, 1]
        return result


@dataclass(frozen=True)
class Coefficients:
    """A calibrator as plain numbers."""

    model: str
    feature_order: list[str]
    coefficients: list[float]
    intercept: float
    holdout_auc: float
    is_weak: bool

    @classmethod
    def of(cls, fitted: MCSCalibrator) -> "Coefficients":
        """Return the fitted calibrator's weights and intercept as plain numbers, which can be stored as JSON."""
        weights, intercept = fitted.classifier.coef_[0].tolist(), float(fitted.classifier.intercept_[0])
        return cls(fitted.model, fitted.feature_order, weights, intercept, fitted.holdout_auc, fitted.is_weak)

    def restore(self) -> MCSCalibrator:
        """Return the calibrator that these numbers were taken from."""
        classifier = new_classifier(0)
        classifier.classes_ = np.array([0, 1])
        classifier.coef_, classifier.intercept_ = np.array([self.coefficients]), np.array([self.intercept])
        return MCSCalibrator(self.model, classifier, self.feature_order, self.holdout_auc, self.is_weak)


@dataclass(frozen=True)
class NoCalibrator:
    """What is stored for a model that has no calibrator. `no_calibrator` is the reason."""

    model: str
    no_calibrator: str


def new_classifier(seed: int) -> Any:
    """Return an unfitted logistic regression with balanced class weights."""
    # scikit-learn takes a second to import, and a study of imported answers never needs it.
    from sklearn.linear_model import LogisticRegression

    return LogisticRegression(class_weight="balanced", solver="liblinear", random_state=seed)


def feature_order(baseline: ControlBaseline) -> list[str]:
    """Return the names of the features to fit on: the four core ones, and ref_delta if the baseline has it."""
    return list(CORE_FEATURES if baseline.feature_means.get("ref_delta") is None else FEATURES)


def ordered(scores: np.ndarray, order: list[str]) -> np.ndarray:
    """Return the columns of a feature matrix that `order` names, in that order."""
    return scores[:, [FEATURES.index(name) for name in order]]


def is_usable(features: np.ndarray, baseline: ControlBaseline) -> np.ndarray:
    """Return a mask of the matrix's rows that have every feature which a calibrator on this baseline needs."""
    return ~np.isnan(ordered(z_scores(features, baseline), feature_order(baseline))).any(1)


def fit_calibrator(
    memorized: np.ndarray, controls: np.ndarray, baseline: ControlBaseline, min_auc: float, seed: int
) -> MCSCalibrator:
    """Return a logistic regression that tells `memorized` from `controls` by their features' z-scores.

    It is fitted on a stratified three quarters of the rows, and its AUC comes from the rest. Rows that lack a feature
    are skipped. Raise ValueError if too few are left.
    """
    from sklearn.metrics import roc_auc_score
    from sklearn.model_selection import train_test_split

    order = feature_order(baseline)
    memorized, controls = (part[is_usable(part, baseline)] for part in (memorized, controls))
    too_few = ValueError(f"too few valid rows for a calibrator: {len(memorized)} memorised and {len(controls)} control")
    inputs = ordered(z_scores(np.vstack([memorized, controls]), baseline), order)
    labels = np.repeat([1, 0], [len(memorized), len(controls)])
    if min(len(memorized), len(controls)) < 2 or len(labels) < 5:
        raise too_few
    fit_inputs, held_inputs, fit_labels, held_labels = train_test_split(
        inputs, labels, test_size=0.25, stratify=labels, random_state=seed
    )
    if len(np.unique(held_labels)) < 2 or len(np.unique(fit_labels)) < 2:
        raise too_few
    classifier = new_classifier(seed).fit(fit_inputs, fit_labels)
    auc = float(roc_auc_score(held_labels, classifier.predict_proba(held_inputs)[:, 1]))
    return MCSCalibrator(baseline.model, classifier, order, auc, auc < min_auc)


def out_of_fold(inputs: Any, labels: np.ndarray, groups: np.ndarray, seed: int) -> np.ndarray:
    """Return each row's probability from a logistic regression that was fitted without the row's group.

    This is stratified group 5-fold cross-validation. A row gets NaN if the other folds lack one of the two labels.
    """
    _, first, group_of = np.unique(groups, return_index=True, return_inverse=True)
    # Dealt out label by label, so that every fold has its share of both.
    shuffled = np.random.default_rng(seed).permutation(len(first))
    fold_of = np.empty(len(first), dtype=int)
    fold_of[shuffled[np.argsort(labels[first][shuffled], kind="stable")]] = np.arange(len(first)) % FOLDS
    result = np.full(len(labels), np.nan)
    for fold in range(FOLDS):
        held = fold_of[group_of] == fold
        if held.any() and len(np.unique(labels[~held])) == 2:
            fitted = new_classifier(seed).fit(inputs[~held], labels[~held])
            result[held] = fitted.predict_proba(inputs[held])[:, 1]
    return result


def discounted(confidence: Any, p_memorized: Any) -> Any:
    """Return the confidence less its memorised share: confidence * (1 - p_memorized)."""
    return confidence * (1 - p_memorized)
