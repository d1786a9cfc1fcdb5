"""Whether a calibrator may discount. A high AUC alone proves nothing, since text drifts with time."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from recall_pipeline.metrics.accuracy import accuracy_gap
from recall_pipeline.mia.calibrator import MCSCalibrator, ordered, out_of_fold
from recall_pipeline.mia.link import LINK_ALPHA, Evaluated, link_test
from recall_pipeline.mia.trust_result import Placebo, Trust
from recall_pipeline.mia.words import bag_of_words
from recall_pipeline.stats.estimates import Estimate, Interval
from recall_pipeline.stats.ranks import centred_ranks
from recall_pipeline.stats.timeline import Timeline

NEAR_PERFECT = 0.9
MIN_SHARE_IN_RANGE, MAX_CLEAN_SHIFT, RANGE_MARGIN = 0.9, 1.0, 1.0
_PLACEBO_QUANTILES, _PLACEBO_MIN_ROWS = (0.25, 0.5, 0.75), 20
_SAMPLE_ROWS = 3000
_ROC_POINTS = 101


@dataclass(frozen=True)
class Calibration:
    """The rows that a calibrator was fitted on, each with its out-of-fold p_memorized."""

    timeline: Timeline
    scores: np.ndarray
    memorized: np.ndarray
    p: np.ndarray
    texts: pd.Series


def auc_estimate(timeline: Timeline, p: np.ndarray, positive: np.ndarray) -> Estimate:
    """Return the area under the ROC curve of `p` for the `positive` rows, with DeLong's variance, clustered by time."""
    rows = np.flatnonzero(~np.isnan(p))
    labels = positive[rows].astype(int)
    # How many rows of the other side each one outranks, less half of them.
    beaten = centred_ranks(p[rows], np.zeros_like(rows)) - centred_ranks(p[rows], labels)
    sides = labels == 1, labels == 0
    high, low = (timeline.dependence.mean(0.5 + beaten[side] / max((~side).sum(), 1), rows[side]) for side in sides)
    spread = high - low
    return Estimate(high.value, spread.variance, spread.freedom)


def _sample(chosen: np.ndarray, seed: int) -> np.ndarray:
    return np.sort(np.random.default_rng(seed).permutation(np.flatnonzero(chosen))[:_SAMPLE_ROWS])


def _folded_auc(inputs: np.ndarray, labels: np.ndarray, groups: np.ndarray, seed: int) -> float | None:
    from sklearn.metrics import roc_auc_score

    p = out_of_fold(inputs, labels, groups, seed)
    known = ~np.isnan(p)
    return float(roc_auc_score(labels[known], p[known])) if len(np.unique(labels[known])) == 2 else None


def placebos(rows: Evaluated, order: list[str]) -> list[Placebo]:
    """Return the calibrator's AUC at false cutoffs among the clean rows, where there is nothing to remember.

    These placebo tests refit it at each quartile of the dates. They show what drift in the text alone would score.
    """
    timeline, inputs = rows.panel.timeline, ordered(rows.scores, order)
    kept = _sample(timeline.clean(rows.cutoff) & timeline.dated & ~np.isnan(inputs).any(1), timeline.seed)
    steps, found = timeline.day_numbers[kept], []
    if not len(kept):
        return []
    for step in np.unique(np.quantile(steps, _PLACEBO_QUANTILES, method="lower")):
        early = steps <= step
        if min(early.sum(), (~early).sum()) >= _PLACEBO_MIN_ROWS:
            auc = _folded_auc(inputs[kept], early, steps, timeline.seed)
            if auc is not None:
                found.append(Placebo(timeline.days[step].item(), auc))
    return found


def text_auc(fitted: Calibration) -> float | None:
    """Return the cross-validated AUC of a bag of words at telling the two corpora apart, which measures drift."""
    kept = _sample(np.ones_like(fitted.memorized), fitted.timeline.seed)
    words = bag_of_words(fitted.texts.iloc[kept], whole_numbers=True)
    return _folded_auc(words, fitted.memorized[kept], fitted.timeline.day_numbers[kept], fitted.timeline.seed)


def _roc(fitted: Calibration) -> list[float]:
    from sklearn.metrics import roc_curve

    known = ~np.isnan(fitted.p)
    if len(np.unique(fitted.memorized[known])) < 2:
        return []
    false_rates, true_rates, _ = roc_curve(fitted.memorized[known], fitted.p[known])
    return np.interp(np.linspace(0, 1, _ROC_POINTS), false_rates, true_rates).round(4).tolist()


def in_range(inputs: np.ndarray, score_range: list[list[float]]) -> np.ndarray:
    """Return a mask of the rows of z-scores that lie wholly between `score_range`'s lowest and highest values."""
    return np.count_nonzero((inputs < score_range[0]) | (inputs > score_range[1]), axis=1) == 0


def check_trust(calibrator: MCSCalibrator, fitted: Calibration, rows: Evaluated) -> Trust:
    """Return whether the calibrator may be used to discount confidence, why, and the figures behind that.

    It needs an AUC above chance, rows like those that it was fitted on, and a link between its scores and being right.
    A model that is right on nearly all exposed rows alone needs no link.
    docs/explanations/calibrator.md has the rules.
    """
    timeline, order = rows.panel.timeline, calibrator.feature_order
    auc = auc_estimate(fitted.timeline, fitted.p, fitted.memorized).interval(0, 1)
    false_cutoffs = placebos(rows, order)
    on_exposed, on_clean, strength, why_no_proof = link_test(rows)
    remembers_all = why_no_proof is not None and _remembers_all(rows, auc, false_cutoffs)

    seen, inputs, scored = ordered(fitted.scores, order), ordered(rows.scores, order), ~np.isnan(rows.p)
    score_range = [(seen.min(0) - RANGE_MARGIN).tolist(), (seen.max(0) + RANGE_MARGIN).tolist()]
    share_in_range = float(in_range(inputs[scored], score_range).mean()) if scored.any() else 0.0
    clean_inputs = np.nan_to_num(inputs[timeline.clean(rows.cutoff) & scored])
    shift = float(np.abs(clean_inputs.mean(0)).max()) if len(clean_inputs) else 0.0

    trusted = False
    if calibrator.is_weak:
        reason = f"It is weak: its holdout AUC is {calibrator.holdout_auc:.2f}, where guessing gives 0.50."
    elif auc.lo <= 0.5:
        reason = f"Its AUC may be chance: across folds of dates it lies between {auc.lo:.2f} and {auc.hi:.2f}."
    elif share_in_range < MIN_SHARE_IN_RANGE or shift > MAX_CLEAN_SHIFT:
        reason = "The study's rows do not resemble the rows that it was fitted on, so its scores don't carry over."
    elif remembers_all:
        trusted, reason = True, "It is right on nearly all exposed rows only, and its AUC is above false cutoffs'."
    else:
        trusted = why_no_proof is None
        reason = why_no_proof or "A high score goes with being right on exposed rows, and less so on clean ones."
    return Trust(
        trusted=trusted,
        reason=reason,
        auc=auc,
        roc=_roc(fitted),
        placebos=false_cutoffs,
        text_auc=text_auc(fitted),
        link_exposed=on_exposed.interval() if on_exposed.freedom else None,
        link_clean=on_clean.interval() if on_clean.freedom else None,
        share_in_range=share_in_range,
        clean_shift=shift,
        score_range=score_range,
        link="shown" if trusted else strength,
    )


def _remembers_all(rows: Evaluated, auc: Interval, false_cutoffs: list[Placebo]) -> bool:
    """Return whether it is right on nearly all exposed rows alone. It is then right at every score, with no link."""
    panel, answers = rows.panel, np.sign(rows.signal)
    exposed, clean = rows.sides
    return bool(
        false_cutoffs
        and exposed.any()
        and auc.lo > max(placebo.auc for placebo in false_cutoffs)
        and (answers == panel.directions)[exposed].mean() >= NEAR_PERFECT
        and all(
            accuracy_gap(panel, answers, exposed, clean, control).p_positive < LINK_ALPHA
            for control in (None, np.sign(rows.forecaster_signal))
        )
    )
