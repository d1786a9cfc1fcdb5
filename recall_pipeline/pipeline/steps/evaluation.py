"""What one model's answers show on their own."""

import datetime as dt
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from recall_pipeline.asking.metadata import ANSWER_METADATA, AnswerMetadata, Planting, Reference
from recall_pipeline.leaks.trial_record import record_trial
from recall_pipeline.leaks.trials import trial_of
from recall_pipeline.memory.findings import EffectiveCutoff
from recall_pipeline.memory.signs import explained, has_proof
from recall_pipeline.metrics.panel import Panel
from recall_pipeline.mia.calibrator import Coefficients
from recall_pipeline.mia.control import ControlBaseline
from recall_pipeline.mia.features import MIN_K_PP_FLOOR
from recall_pipeline.pipeline.asset import AssetContext, AssetOutput
from recall_pipeline.pipeline.steps.calibration import corpora_of
from recall_pipeline.pipeline.steps.model_calls import REFERENCE
from recall_pipeline.pipeline.steps.shared_inputs import forecast_for, rows_and_panel
from recall_pipeline.report.charts import charts
from recall_pipeline.report.formatting import percent, plain_range
from recall_pipeline.results import calibrated
from recall_pipeline.results.assessment import Fitted, assess
from recall_pipeline.results.exhibits import Details, details
from recall_pipeline.results.types import Assessment
from recall_pipeline.rows.ids import positions_of
from recall_pipeline.stamps import Check, Stored
from recall_pipeline.store import digest, write_json, write_parquet

TRIAL = "trial.json"


def _memory_check(assessment: Assessment) -> Check:
    """Return the check on the model's own signs. The verdict is the ranking's, where other models are controls."""
    if not assessment.signs:
        return Check(True, "It shows no sign of memory. top3 says how much its tests rule out.")
    is_proof = has_proof(assessment.signs)
    reason = f"{'remembers' if is_proof else 'suspect'}: {explained(assessment.signs)}."
    if assessment.signs == ["fall"]:
        return Check(False, f"{reason} top3 says whether an older model accounts for that.")
    return Check(False, f"{reason} Its backtest up to {assessment.reach.cutoff} is no guide.", grave=is_proof)


def _checks(assessment: Assessment) -> dict[str, Check]:
    answered = "no forecasts" if assessment.parse_rate is None else f"{percent(assessment.parse_rate)} answered"
    undiscountable = has_proof(assessment.signs) and assessment.audit is not None and not assessment.trusted
    return {
        "no_memory": _memory_check(assessment),
        "answers_readable": Check(not assessment.unreadable, assessment.barred or answered),
        "calibrator_trusted": Check(
            not undiscountable, assessment.audit.reason if assessment.audit else str(assessment.no_calibrator)
        ),
    }


def _notes(assessment: Assessment, rows_asked: int, exhibits: Details) -> dict[str, Any]:
    notes: dict[str, Any] = {
        "signs of memory": explained(assessment.signs) or "none",
        "cutoff": str(assessment.reach.cutoff),
        "mask": assessment.mask.status if assessment.mask else "none",
        "answered": percent(assessment.parse_rate),
        "AUC over folds of dates": plain_range(assessment.audit.auc if assessment.audit else None),
        "dagster/row_count": rows_asked,
    }
    for chart in exhibits.charts:
        notes[chart.title] = {"md": f"![{chart.title}]({charts.address(chart, charts.PHONE)})\n\n{chart.caption}"}
    return notes


def _record_trial(
    context: AssetContext,
    rows: pd.DataFrame,
    panel: Panel,
    answers: pd.DataFrame,
    signal: np.ndarray,
    assessment: Assessment,
) -> list[Path]:
    """Record the model as a trial, if it could be chosen. Return its own copy of that record, or no file."""
    # Without the rows that a later run will ask again, or that run would seem to be another variant.
    replied = answers.loc[(answers["arm"] == "forecast") & (answers["status"] == "replied"), "row_id"]
    clean = positions_of(rows["row_id"], replied) >= 0
    if not assessment.live_only:
        clean = clean & panel.timeline.clean(assessment.reach.cutoff)
    fewest_rows = 1 if assessment.race else context.study.settings.min_clean_rows
    if context.model.planted or assessment.barred or clean.sum() < fewest_rows:
        return []
    today, wording = dt.datetime.now(dt.UTC).date(), digest(context.model.source.wording())[:16]
    trial = trial_of(context.model.id, wording, today, rows, signal, clean)
    record_trial(context.store, trial)
    return [write_json(context.path(TRIAL), trial)]


def model_evaluation(
    context: AssetContext,
    evaluation_rows: Stored,
    questions: Stored,
    control_corpus: Stored,
    memorized_corpus: Stored,
    control_forecast: Stored,
    reference_features: Stored,
    planted_model: Stored,
    model_answers: Stored,
    memory_end: Stored,
    mia_features: Stored,
    control_baseline: Stored,
    mcs_calibrator: Stored,
) -> AssetOutput:
    """The model's signs of memory, the checks of its mask and its calibrator, and each row's record."""
    rows, panel = rows_and_panel(context, evaluation_rows)
    features = mia_features.table()
    metadata = model_answers.value(AnswerMetadata, ANSWER_METADATA)
    effective = memory_end.value(EffectiveCutoff)
    baseline = control_baseline.value(ControlBaseline)
    calibrator = calibrated.read_calibrator(mcs_calibrator.path())
    reference = reference_features.value(Reference, REFERENCE)
    fitted = Fitted(
        features=features,
        corpora=corpora_of(context, evaluation_rows, memory_end, mia_features, memorized_corpus, control_corpus),
        baseline=baseline,
        calibrator=calibrator.restore() if isinstance(calibrator, Coefficients) else calibrator.no_calibrator,
        can_calibrate=not control_baseline.value(dict)["no_calibrator"],
        no_reference=reference.why_not_for(context.model.id, metadata.abilities.evidence) or None,
    )
    truths = questions.table(columns=["arm", "row_id", "truth"], filters=[("truth", "!=", 0)])
    forecast = forecast_for(rows, control_forecast)
    answers = model_answers.table()
    assessment, records = assess(rows, panel, answers, truths, metadata, fitted, effective, forecast)
    records["planted"] = rows["row_id"].isin(planted_model.value(Planting).row_ids)
    exhibits = details(rows, records, assessment)
    coefficients = calibrator if isinstance(calibrator, Coefficients) else None
    guard = calibrated.Calibrated(
        metadata.source,
        metadata.abilities,
        reference,
        baseline,
        coefficients,
        assessment.no_calibrator,
        assessment.audit,
        MIN_K_PP_FLOOR,
    )
    files = [
        write_parquet(context.path("records.parquet"), records),
        write_json(context.path("evaluation.json"), assessment),
        write_json(context.path("details.json"), exhibits),
        write_json(context.path(calibrated.FILE), guard),
        *_record_trial(context, rows, panel, answers, records["signal"].to_numpy(), assessment),
    ]
    notes = _notes(assessment, int(records["asked"].sum()), exhibits)
    return AssetOutput(files, notes, _checks(assessment))
