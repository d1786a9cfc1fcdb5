"""The whole pipeline in order, from the study's rows and its control corpus to top3.md and the report.

Each asset names the function that makes it, its group, the assets that it reads, and the part of the study that it
depends on. `orchestration` turns this list into Dagster's assets.
"""

from functools import partial

from recall_pipeline.forward import morning
from recall_pipeline.pipeline import dependencies
from recall_pipeline.pipeline.asset import (
    FORWARD,
    INPUTS,
    LAST_RANKING,
    LEDGER,
    MODEL_SETTINGS,
    PER_MODEL,
    RESULTS,
    Asset,
    Snapshot,
)
from recall_pipeline.pipeline.dependencies import corpus_settings, study_keys
from recall_pipeline.pipeline.steps import (
    calibration,
    evaluation,
    forward,
    model_calls,
    positions,
    results,
    shared_inputs,
)
from recall_pipeline.report import overview

# What all models share.

evaluation_rows = Asset(
    shared_inputs.evaluation_rows,
    INPUTS,
    [],
    dependencies.rows_settings,
    checks={"no_hindsight": "Fails if the prompts seem to know their own outcomes."},
)
control_corpus = Asset(
    shared_inputs.control_corpus, INPUTS, [evaluation_rows], partial(corpus_settings, key="oos_control")
)
memorized_corpus = Asset(
    shared_inputs.memorized_corpus, INPUTS, [evaluation_rows], partial(corpus_settings, key="is_memorized")
)
questions = Asset(shared_inputs.questions, INPUTS, [evaluation_rows], study_keys("recall", "masked"))
control_forecast = Asset(shared_inputs.control_forecast, INPUTS, [evaluation_rows], study_keys("seed"))
_ROWS_AND_CORPORA = [evaluation_rows, control_corpus, memorized_corpus]

reference_features = Asset(
    model_calls.reference_features,
    INPUTS,
    [*_ROWS_AND_CORPORA, questions],
    dependencies.reference_settings,
    own_version=model_calls.REFERENCE_VERSION,
)
# A change to the code holds it again from the stored replies. If the places stay, no model's answers are outdated.
race = Asset(
    model_calls.race,
    INPUTS,
    [*_ROWS_AND_CORPORA, questions, control_forecast],
    dependencies.race_settings,
    part_for_model=model_calls.place_in_race,
)

# Each model: its answers, where its memory ends, its features, its ControlBaseline and its MCSCalibrator.

planted_model = Asset(
    model_calls.planted_model,
    PER_MODEL,
    [evaluation_rows],
    dependencies.planting_settings,
    own_version=model_calls.PLANTING_VERSION,
)
model_answers = Asset(
    model_calls.model_answers,
    PER_MODEL,
    [*_ROWS_AND_CORPORA, questions, race, planted_model],
    dependencies.model_settings,
    own_version=model_calls.ANSWERS_VERSION,
    external_deps=(MODEL_SETTINGS,),
)
memory_end = Asset(
    calibration.memory_end, PER_MODEL, [evaluation_rows, control_forecast, model_answers], study_keys("seed")
)
mia_features = Asset(calibration.mia_features, PER_MODEL, [reference_features, model_answers])
control_baseline = Asset(
    calibration.control_baseline,
    PER_MODEL,
    [*_ROWS_AND_CORPORA, model_answers, memory_end, mia_features],
    study_keys("min_valid"),
    checks={
        "calibrated": "Fails if a model that should have a baseline has fewer than `min_valid` scored control rows."
    },
)
mcs_calibrator = Asset(
    calibration.mcs_calibrator,
    PER_MODEL,
    [*_ROWS_AND_CORPORA, memory_end, mia_features, control_baseline],
    study_keys("min_auc", "seed"),
    checks={
        "not_weak": "Fails if your own corpora give a holdout AUC under `min_auc`. On the rows, that is an honest sign."
    },
)
_SHARED = [*_ROWS_AND_CORPORA, questions, control_forecast, reference_features]
model_evaluation = Asset(
    evaluation.model_evaluation,
    PER_MODEL,
    [*_SHARED, planted_model, model_answers, memory_end, mia_features, control_baseline, mcs_calibrator],
    dependencies.settings_version,
    checks={
        "no_memory": "Fails if the model remembers outcomes, and warns if it shows a sign that leaves a doubt.",
        "answers_readable": "Fails if under 80% of its replies can be read.",
        "calibrator_trusted": "Fails if a model that remembers has a calibrator that may not discount.",
    },
    external_deps=(MODEL_SETTINGS,),
)

# The forward test: each model's answers to the open rows, which go to the ledger, and the positions to take.

model_forecast = Asset(
    forward.model_forecast, FORWARD, [evaluation_rows], dependencies.forecast_settings, external_deps=(MODEL_SETTINGS,)
)
forecasts = Asset(
    positions.forecasts,
    FORWARD,
    [evaluation_rows, model_forecast],
    checks=morning.CHECKS,
    fan_in=True,
    external_deps=(LAST_RANKING,),
)

# All models together.

top3 = Asset(
    results.top3,
    RESULTS,
    [evaluation_rows, control_forecast, reference_features, model_evaluation],
    results.ranking_settings,
    checks=overview.CHECKS,
    fan_in=True,
    external_deps=(LEDGER,),
)
report = Asset(results.report, RESULTS, [top3, forecasts], fan_in=True)

# Every asset above by its name, in that order.
ASSETS = {each.name: each for each in list(globals().values()) if isinstance(each, Asset)}


def is_published(snapshot: Snapshot) -> bool:
    """Return whether the ranking and the report both follow from what is stored now."""
    return bool(snapshot.current(top3) and snapshot.current(report))
