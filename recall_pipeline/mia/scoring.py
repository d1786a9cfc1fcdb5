"""From a model's table of features to its two corpora, and to each line's p_memorized."""

import datetime as dt
from dataclasses import dataclass

import numpy as np
import pandas as pd

from recall_pipeline.mia.calibrator import FOLDS, MCSCalibrator, is_usable, ordered, out_of_fold
from recall_pipeline.mia.control import ControlBaseline, z_scores
from recall_pipeline.mia.features import FEATURES
from recall_pipeline.mia.trust import Calibration
from recall_pipeline.rows.ids import positions_of
from recall_pipeline.stats.timeline import Timeline


def matrix(table: pd.DataFrame) -> np.ndarray:
    """Return the table's five feature columns as an array, in the order of FEATURES."""
    return table[list(FEATURES)].to_numpy(float)


def side_of(corpus: pd.DataFrame, features: pd.DataFrame, row_ids: pd.Series) -> pd.DataFrame:
    """Return a corpus's lines joined to their features. Of the study's own rows, only those in `row_ids` stay."""
    if features.empty:  # As for imported answers, whose million ids need no lookup.
        corpus = corpus.head(0)
    kept = (corpus["arm"] != "forecast").to_numpy() | (positions_of(corpus["row_id"], row_ids) >= 0)
    return corpus[kept].merge(features, on=["arm", "row_id"])


@dataclass(frozen=True)
class Corpora:
    """The lines that a calibrator is fitted on, with their features: those taken as memorised, and the controls."""

    memorized: pd.DataFrame
    controls: pd.DataFrame

    @classmethod
    def at(
        cls,
        seen_until: dt.date,
        cutoff: dt.date,
        timeline: Timeline,
        row_ids: pd.Series,
        features: pd.DataFrame,
        *corpora: pd.DataFrame,
    ) -> "Corpora":
        """Return the memorised and the control corpus, given in that order, with their features.

        Of the study's own rows, the first keeps those resolved by `seen_until` and the second those asked after
        `cutoff`. The rows between are a margin of safety, and belong in neither.
        """
        sides = timeline.exposed(seen_until), timeline.clean(cutoff)
        return cls(*(side_of(each, features, row_ids[side]) for each, side in zip(corpora, sides, strict=True)))


def cross_fitted(
    corpora: Corpora, baseline: ControlBaseline, calibrator: MCSCalibrator, timeline: Timeline, row_ids: pd.Series
) -> tuple[Calibration, pd.Series]:
    """Return the calibrator's training rows, and their cross-validated p_memorized by row id or by prompt.

    The rows of one date stay in one fold, where there are enough dates.
    """
    lines = pd.concat([corpora.memorized.assign(memorized=True), corpora.controls.assign(memorized=False)])
    lines = lines[is_usable(matrix(lines), baseline)]
    labels, scores = lines["memorized"].to_numpy(bool), z_scores(matrix(lines), baseline)
    own_rows = bool((lines["arm"] == "forecast").all())
    if own_rows:
        timeline = timeline.of(positions_of(lines["row_id"], row_ids))
    else:
        timeline = Timeline.of_days(np.full(len(labels), "NaT", "M8[D]"), np.zeros(len(labels)), seed=timeline.seed)
    groups = timeline.day_numbers
    # With no dates, or too few to fill the folds, a prompt is still never on both sides of one.
    if not own_rows or min(timeline.count_dates(side) for side in (labels, ~labels)) < FOLDS:
        groups = lines["prompt"].factorize()[0]
    p = out_of_fold(ordered(scores, calibrator.feature_order), labels, groups, timeline.seed)
    texts = lines["text"].where(lines["text"] != "", lines["prompt"])
    held_out = pd.Series(p, lines["row_id" if own_rows else "prompt"])
    if not own_rows:  # A corpus may repeat a prompt.
        held_out = held_out[~held_out.index.duplicated()]
    return Calibration(timeline, scores, labels, p, texts), held_out


def p_memorized(calibrator: MCSCalibrator, scores: np.ndarray, rows: pd.DataFrame, held_out: pd.Series) -> np.ndarray:
    """Return each row's p_memorized. One that helped to fit the calibrator gets its cross-validated value."""
    position = positions_of(rows[held_out.index.name], held_out.index.to_series())
    return np.where(position >= 0, held_out.to_numpy()[position], calibrator.probabilities(scores))
