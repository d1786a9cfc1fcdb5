"""From one model's answers, features and calibrator to its records and its assessment."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from recall_pipeline.asking.arms import Arm
from recall_pipeline.asking.metadata import AnswerMetadata
from recall_pipeline.asking.questions import CHOICES
from recall_pipeline.asking.readability import coverage, is_unreadable, parse_rate, why_barred, why_live_only
from recall_pipeline.backends.registry import kind_of
from recall_pipeline.memory.findings import FORECASTER, EffectiveCutoff
from recall_pipeline.memory.inflation import ModelSignal
from recall_pipeline.memory.masking import check_mask
from recall_pipeline.memory.verdict import find_signs
from recall_pipeline.metrics.backtest import Backtest
from recall_pipeline.metrics.panel import Panel
from recall_pipeline.mia.calibrator import MCSCalibrator
from recall_pipeline.mia.control import ControlBaseline, z_scores
from recall_pipeline.mia.features import FEATURES
from recall_pipeline.mia.link import Evaluated
from recall_pipeline.mia.scoring import Corpora, cross_fitted, p_memorized
from recall_pipeline.mia.trust import check_trust
from recall_pipeline.mia.trust_result import LINKS_THAT_ARE_SIGNS, Trust
from recall_pipeline.results.types import Assessment

_MOST_PROBLEMS = 8


@dataclass(frozen=True)
class Fitted:
    """A model's features and what was fitted on them. `calibrator` may instead say why there is none."""

    features: pd.DataFrame
    corpora: Corpora
    baseline: ControlBaseline
    calibrator: MCSCalibrator | str
    can_calibrate: bool
    no_reference: str | None


def forecaster_of(panel: Panel, signal: np.ndarray, cost_bps: float = 0) -> ModelSignal:
    return ModelSignal(FORECASTER, Backtest(panel, signal, cost_bps=cost_bps), np.sign(signal))


def _familiarity(
    rows: pd.DataFrame, panel: Panel, fitted: Fitted, cutoff: EffectiveCutoff, signal: np.ndarray, forecast: np.ndarray
) -> tuple[dict[str, np.ndarray], np.ndarray | None, Trust | None]:
    """Each row's features, z-scores and p_memorized; p_memorized under the mask, if it can be relied on; the audit."""
    if fitted.features.empty:
        return {}, None, None
    plain, masked = (
        np.column_stack([arm.numbers(name) for name in FEATURES])
        for arm in (Arm.of(fitted.features, name, rows["row_id"]) for name in ("forecast", "masked"))
    )
    scores, calibrator = z_scores(plain, fitted.baseline), fitted.calibrator
    columns = dict(zip([*FEATURES, *(f"z_{name}" for name in FEATURES)], [*plain.T, *scores.T], strict=True))
    if isinstance(calibrator, str):
        return columns, None, None
    calibration, held_out = cross_fitted(fitted.corpora, fitted.baseline, calibrator, panel.timeline, rows["row_id"])
    p = p_memorized(calibrator, scores, rows, held_out)
    found = check_trust(
        calibrator, calibration, Evaluated(panel, cutoff.cutoff, scores, p, signal, forecast, cutoff.seen_until)
    )
    sees_memory = found.link in LINKS_THAT_ARE_SIGNS
    p_masked = calibrator.probabilities(z_scores(masked, fitted.baseline)) if sees_memory else None
    return columns | {"p_memorized": p}, p_masked, found


def _choices(answers: pd.DataFrame, truths: pd.DataFrame) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    lines = answers.loc[answers["arm"].isin(list(CHOICES)), ["arm", "row_id", "signal"]].astype({"arm": "str"})
    return {
        CHOICES[arm]: (some["signal"].fillna(0).to_numpy(float), some["truth"].to_numpy(float))
        for arm, some in lines.merge(truths).groupby("arm")
    }


def _cost(answers: pd.DataFrame) -> float | None:
    """What the replies cost, counting a repeated question once. None where no price is known."""
    if "question" not in answers:
        return None
    costs = answers.drop_duplicates("question")["cost_usd"]
    return float(costs.sum()) if costs.notna().any() else None


def _records(
    rows: pd.DataFrame, asked: Arm, masked: Arm, recall: Arm, familiarity: dict[str, np.ndarray]
) -> pd.DataFrame:
    columns = {
        "row_id": rows["row_id"],
        "asked": asked.asked,
        "masked_asked": masked.asked,
        "signal": asked.numbers("signal"),
        "direction": asked.numbers("direction"),
        "raw_confidence": asked.numbers("confidence"),
        "probability": asked.numbers("probability"),
        "masked_signal": masked.numbers("signal"),
        "recalled": np.sign(recall.recalled),
        "reply": asked.texts("reply"),
        "problem": asked.texts("problem"),
    }
    return pd.DataFrame(columns | familiarity, copy=False)


def assess(
    rows: pd.DataFrame,
    panel: Panel,
    answers: pd.DataFrame,
    truths: pd.DataFrame,
    who: AnswerMetadata,
    fitted: Fitted,
    cutoff: EffectiveCutoff,
    forecast: np.ndarray,
) -> tuple[Assessment, pd.DataFrame]:
    """The records have a line for every row. `truths` has the right answers to the questions that check a mask."""
    asked, hidden, recall = (Arm.of(answers, arm, rows["row_id"]) for arm in ("forecast", "masked", "recall"))
    signal, directions = asked.numbers("signal"), asked.numbers("direction")
    familiarity, p_masked, found = _familiarity(rows, panel, fitted, cutoff, signal, forecast)
    model = Backtest(panel, signal, asked.asked, probability=asked.numbers("probability"))
    masked = Backtest(panel, hidden.numbers("signal"), hidden.asked) if len(hidden.rows) else None
    mask = check_mask(model, masked, cutoff.cutoff, _choices(answers, truths), p_masked) if masked else None
    signs = find_signs(model, cutoff, found.link if found else "none", masked, Backtest(panel, forecast))

    given = signal[~np.isnan(signal)]
    is_imported = kind_of(who.source).is_imported
    barred = why_barred(model, is_imported)
    if is_imported and not len(given) and masked is None:
        barred = "it has no forecasts to rank"
    said = pd.unique(directions[~np.isnan(directions)])
    problems = asked.lines["problem"].value_counts()
    calibrator = fitted.calibrator
    assessment = Assessment(
        abilities=who.abilities,
        cutoff_basis=who.cutoff_basis,
        reach=cutoff,
        signs=signs,
        mask=mask,
        barred=barred,
        parse_rate=parse_rate(model),
        coverage=coverage(model),
        constant=float(given[0]) if len(given) > 1 and not np.ptp(given) else None,
        only_answer=int(said[0]) if len(said) == 1 and len(given) > 1 else None,
        recalled_subjects=rows["subject"].iloc[cutoff.recalled_rows].tolist(),
        problems={str(text): int(number) for text, number in problems[problems > 0].head(_MOST_PROBLEMS).items()},
        cost_usd=_cost(answers),
        reference=fitted.no_reference,
        unreadable=not is_imported and is_unreadable(model),
        uncalibrated=fitted.can_calibrate and not fitted.baseline.is_calibrated,
        no_calibrator=calibrator if isinstance(calibrator, str) else None,
        holdout_auc=None if isinstance(calibrator, str) else calibrator.holdout_auc,
        is_weak=not isinstance(calibrator, str) and calibrator.is_weak,
        audit=found,
        race=who.race,
        live_only=why_live_only(answers, who.live_only),
    )
    return assessment, _records(rows, asked, hidden, recall, familiarity)
