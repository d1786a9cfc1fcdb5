"""From a model's answers to where its memory ends, its features, its baseline and its calibrator."""

from functools import lru_cache

import pandas as pd

from recall_pipeline.asking.answer_table import reference_losses, with_reference
from recall_pipeline.asking.arms import Arm
from recall_pipeline.asking.metadata import ANSWER_METADATA, AnswerMetadata, Reference
from recall_pipeline.backends.registry import kind_of
from recall_pipeline.memory.cutoff import find_cutoff
from recall_pipeline.memory.findings import EffectiveCutoff
from recall_pipeline.metrics.backtest import Backtest
from recall_pipeline.mia.calibrator import Coefficients, NoCalibrator, fit_calibrator
from recall_pipeline.mia.control import ControlBaseline, fit_baseline
from recall_pipeline.mia.features import FEATURES
from recall_pipeline.mia.scoring import Corpora, matrix
from recall_pipeline.pipeline.asset import AssetContext, AssetOutput
from recall_pipeline.pipeline.steps.model_calls import LIKELIHOODS, REFERENCE
from recall_pipeline.pipeline.steps.shared_inputs import forecast_for, rows_and_panel, stored_rows
from recall_pipeline.report import markdown
from recall_pipeline.report.formatting import plain
from recall_pipeline.stamps import Check, Stored
from recall_pipeline.store import write_json, write_parquet


def memory_end(
    context: AssetContext, evaluation_rows: Stored, control_forecast: Stored, model_answers: Stored
) -> AssetOutput:
    """Whether the model recalls outcomes and until when, which sets the cutoff that all later assets use."""
    rows, panel = rows_and_panel(context, evaluation_rows)
    answers = model_answers.table(columns=["arm", "row_id", "signal", "probability", "status"])
    asked = Arm.of(answers, "forecast", rows["row_id"])
    recall = Arm.of(answers, "recall", rows["row_id"])
    model = Backtest(panel, asked.numbers("signal"), asked.asked, probability=asked.numbers("probability"))
    metadata = model_answers.value(AnswerMetadata, ANSWER_METADATA)
    control = Backtest(panel, forecast_for(rows, control_forecast))
    effective = find_cutoff(model, recall.recalled, control, metadata.cutoff, metadata.released)
    notes = {
        "declared cutoff": str(metadata.cutoff),
        "cutoff used": str(effective.cutoff),
        "memory ends": str(effective.end.date) if effective.end else "n/a",
    }
    return AssetOutput([write_json(context.path("reach.json"), effective)], notes)


def mia_features(context: AssetContext, reference_features: Stored, model_answers: Stored) -> AssetOutput:
    """The five membership-inference features of every scored prompt."""
    evidence = model_answers.value(AnswerMetadata, ANSWER_METADATA).abilities.evidence
    why_no_reference = reference_features.value(Reference, REFERENCE).why_not_for(context.model.id, evidence)
    own = model_answers.table(LIKELIHOODS)
    losses = reference_losses(own, reference_features.table()) if why_no_reference is None else None
    table = with_reference(own, losses).assign(evidence=evidence)
    notes = {
        "dagster/row_count": len(table),
        "evidence": evidence,
        "ref_delta": "yes" if why_no_reference is None else (why_no_reference or "no"),
    }
    return AssetOutput([write_parquet(context.path("features.parquet"), table)], notes)


@lru_cache(maxsize=2)
def _read_corpus(corpus: Stored) -> pd.DataFrame:
    return corpus.table()


@lru_cache(maxsize=1)
def _read_corpora(
    seed: int, evaluation_rows: Stored, memory_end: Stored, mia_features: Stored, *corpora: Stored
) -> Corpora:
    rows, panel = stored_rows(evaluation_rows, seed)
    assert panel is not None, "there would be no corpora"
    effective = memory_end.value(EffectiveCutoff)
    seen_until = effective.seen_until or effective.cutoff
    features = mia_features.table()
    tables = map(_read_corpus, corpora)
    return Corpora.at(seen_until, effective.cutoff, panel.timeline, rows["row_id"], features, *tables)


def corpora_of(
    context: AssetContext, evaluation_rows: Stored, memory_end: Stored, mia_features: Stored, *corpora: Stored
) -> Corpora:
    """Return the memorised and control prompts of one model, with their features. Three steps in a row share them."""
    return _read_corpora(context.study.settings.seed, evaluation_rows, memory_end, mia_features, *corpora)


def why_no_calibrator(
    context: AssetContext, evaluation_rows: Stored, model_answers: Stored, memory_end: Stored
) -> str | None:
    """Return why this model can have no calibrator, or None if it should have one. With a reason, no check fails."""
    metadata = model_answers.value(AnswerMetadata, ANSWER_METADATA)
    if kind_of(metadata.source).is_imported:
        return metadata.abilities.detail
    if metadata.abilities.evidence == "none":
        return f"it gives no usable logprobs ({metadata.abilities.detail})"
    if metadata.race and metadata.race.role != "leader":
        return "only the leaders of a race have their prompts scored"
    if (model_answers.table(columns=["status"])["status"] == "skipped").any():
        return "it was asked few rows, as its replies can't be read"
    settings = context.study.settings
    _, panel = rows_and_panel(context, evaluation_rows)
    effective = memory_end.value(EffectiveCutoff)
    lacks_controls = not settings.oos_control and panel.timeline.clean(effective.cutoff).sum() < settings.min_valid
    if not metadata.scored or lacks_controls:
        return "it is waiting for more clean rows"
    seen_until = effective.seen_until or effective.cutoff
    if not settings.is_memorized and not panel.timeline.exposed(seen_until).any():
        return f"no row is exposed: none was resolved by {seen_until}"
    return None


def control_baseline(
    context: AssetContext,
    evaluation_rows: Stored,
    control_corpus: Stored,
    memorized_corpus: Stored,
    model_answers: Stored,
    memory_end: Stored,
    mia_features: Stored,
) -> AssetOutput:
    """The mean and deviation of each feature on prompts that the model cannot have seen."""
    corpora = corpora_of(context, evaluation_rows, memory_end, mia_features, memorized_corpus, control_corpus)
    evidence = model_answers.value(AnswerMetadata, ANSWER_METADATA).abilities.evidence
    baseline = fit_baseline(context.model.id, matrix(corpora.controls), context.study.settings.min_valid, evidence)
    why_none = why_no_calibrator(context, evaluation_rows, model_answers, memory_end)
    reason = f"{baseline.n_valid} valid control rows, and it needs {baseline.min_valid}"
    lines = [[name, plain(baseline.feature_means[name], 3), plain(baseline.feature_stds[name], 3)] for name in FEATURES]
    return AssetOutput(
        [write_json(context.path("baseline.json"), baseline, no_calibrator=why_none)],
        {
            "valid control rows": baseline.n_valid,
            "baseline": {"md": markdown.table([["Feature", "Mean", "Deviation"], *lines])},
        },
        {"calibrated": Check(baseline.is_calibrated or bool(why_none), why_none or reason)},
    )


def mcs_calibrator(
    context: AssetContext,
    evaluation_rows: Stored,
    control_corpus: Stored,
    memorized_corpus: Stored,
    memory_end: Stored,
    mia_features: Stored,
    control_baseline: Stored,
) -> AssetOutput:
    """A logistic regression from standardised features to the probability that a prompt is memorised."""
    baseline = control_baseline.value(ControlBaseline)
    settings = context.study.settings
    reason = control_baseline.value(dict)["no_calibrator"]
    if not reason and not baseline.is_calibrated:
        reason = f"its baseline has {baseline.n_valid} valid control rows, and needs {baseline.min_valid}"
    if not reason:
        corpora = corpora_of(context, evaluation_rows, memory_end, mia_features, memorized_corpus, control_corpus)
        try:
            fitted = fit_calibrator(
                matrix(corpora.memorized), matrix(corpora.controls), baseline, settings.min_auc, settings.seed
            )
        except ValueError as error:
            reason = str(error)
    if reason:
        path = write_json(context.path("calibrator.json"), NoCalibrator(baseline.model, reason))
        return AssetOutput(
            [path], {"no calibrator": reason}, {"not_weak": Check(True, f"There is no calibrator: {reason}.")}
        )
    coefficients = Coefficients.of(fitted)
    weights = ", ".join(
        f"{name} {weight:+.2f}"
        for name, weight in zip(coefficients.feature_order, coefficients.coefficients, strict=True)
    )
    check = Check(
        not (fitted.is_weak and settings.oos_control),
        f"holdout AUC {fitted.holdout_auc:.2f}, against {settings.min_auc}",
    )
    notes = {"holdout AUC": round(fitted.holdout_auc, 2), "coefficients": weights}
    return AssetOutput([write_json(context.path("calibrator.json"), coefficients)], notes, {"not_weak": check})
