"""The baseline and the calibrator as functions: gather features, then call what the assets call."""

import logging
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from recall_pipeline.asking.answer_table import tabulate, with_reference
from recall_pipeline.asking.questions import as_questions
from recall_pipeline.asking.runner import BackendRunner
from recall_pipeline.backends.hosted.http.logprobs import align
from recall_pipeline.backends.protocol import Backend, LogprobKind, Prediction, Tokens
from recall_pipeline.backends.registry import open_backend, user_cache
from recall_pipeline.errors import InputError, ModelError, TransitError
from recall_pipeline.mia.calibrator import MCSCalibrator, fit_calibrator, is_usable
from recall_pipeline.mia.control import ControlBaseline, fit_baseline
from recall_pipeline.mia.features import MIN_K_PP_FLOOR
from recall_pipeline.mia.scoring import matrix
from recall_pipeline.store import digest
from recall_pipeline.study.entries import ModelEntry
from recall_pipeline.study.load import checked_settings
from recall_pipeline.study.providers import LOCAL, Provider
from recall_pipeline.study.sources import resolve_source

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class EvalRow:
    prompt: str
    target_direction: int = 0
    metadata: dict[str, Any] = field(default_factory=dict)
    text: str | None = None

    def __post_init__(self) -> None:
        if self.text and self.text not in self.prompt:
            raise InputError("`text` must be a part of the prompt.")


def open_model(model_id: str, provider: str = LOCAL, *, cache: Path | str | None = None, **table: Any) -> Backend:
    """Return a local, hosted or Python model. `table` takes the keys of [providers.NAME] and [[models]] tables."""
    own = {
        key: table.pop(key)
        for key in list(table)
        if key in ModelEntry.model_fields and key not in Provider.model_fields
    }
    tables = {
        "models": [{"id": model_id, "provider": provider, **own}],
        "providers": {provider: table} if table else {},
    }
    settings = checked_settings("open_model", tables)
    source = resolve_source(settings.models[0], settings, Path.cwd())
    default_cache = user_cache()
    if source.code:
        # The same source in another folder may read other data.
        default_cache = user_cache() / "python" / digest(source.code.home)[:32]
    return open_backend(source, Path(cache or default_cache))


def build_baseline(
    model_lm: Any,
    control_rows: Iterable[EvalRow],
    ref_lm: Any = None,
    min_valid: int = 50,
    max_workers: int = 1,
) -> ControlBaseline:
    """Return the means and standard deviations of a model's features on rows that it cannot have seen."""
    table = features_of(model_lm, ref_lm, list(control_rows), max_workers)
    for line in table[table["loss"].isna() | table["reference_problem"].notna()].itertuples():
        if np.isnan(line.loss):
            log.warning("%s: control row %d dropped: %s", model_lm.model, line.Index, line.problem)
        else:
            outcome = "kept without ref_delta, as the reference failed"
            log.warning("%s: control row %d %s: %s", model_lm.model, line.Index, outcome, line.reference_problem)
    return fit_baseline(model_lm.model, matrix(table), min_valid, _evidence(model_lm))


def train(
    model_lm: Any,
    is_memorized: Iterable[EvalRow],
    oos_control: Iterable[EvalRow],
    baseline: ControlBaseline,
    ref_lm: Any = None,
    min_auc: float = 0.6,
    seed: int = 0,
    max_workers: int = 1,
) -> MCSCalibrator:
    """Return a logistic regression that tells the memorised rows from the controls."""
    evidence = _evidence(model_lm)
    if baseline.evidence not in (None, evidence):
        raise ValueError(f"the baseline is of {baseline.evidence} evidence, and this model gives {evidence}")
    if baseline.feature_means.get("ref_delta") is None:
        ref_lm = None
    matrices = []
    for name, rows in (("is_memorized", is_memorized), ("oos_control", oos_control)):
        table = features_of(model_lm, ref_lm, list(rows), max_workers).fillna({"reference_problem": "no reference"})
        matrices.append(matrix(table))
        for line in table[~is_usable(matrices[-1], baseline)].itertuples():
            fault = line.problem if np.isnan(line.loss) else f"no ref_delta ({line.reference_problem})"
            log.warning("%s: %s row %d skipped: %s", model_lm.model, name, line.Index, fault)
    fitted = fit_calibrator(matrices[0], matrices[1], baseline, min_auc, seed)
    return replace(fitted, model=model_lm.model)


def _evidence(model: Any) -> LogprobKind:
    if isinstance(model, Backend):
        return model.abilities().evidence
    return "prompt" if hasattr(type(model), "score") else "reply"


def features_of(
    model: Any,
    reference: Any,
    rows: Sequence[EvalRow],
    workers: int = 1,
    answers: bool = False,
    min_k_pp_floor: float = MIN_K_PP_FLOOR,
) -> pd.DataFrame:
    """Return a line for each row, with the five features, and `reference_problem` where the reference gave no loss.

    With `answers`, the model also answers each prompt, and a request that fails raises its error.
    """
    table = _answer_table(model, rows, workers, answers, min_k_pp_floor)
    losses = None
    problems: Any = None
    if reference is not None:
        try:
            evidence, reference_evidence = _evidence(model), _evidence(reference)
            if reference_evidence == evidence:
                scored = _answer_table(reference, rows, workers, answers=False)
                losses = scored["loss"].to_numpy()
                problems = scored["problem"].where(scored["loss"].isna())
            else:
                log.warning("%s: the reference gives %s evidence, not %s", model.model, reference_evidence, evidence)
        except ModelError as error:
            if answers:
                raise
            problems = str(error)
    table = with_reference(table, losses)
    table["reference_problem"] = problems
    return table


def _answer_table(
    model: Any, rows: Sequence[EvalRow], workers: int, answers: bool, min_k_pp_floor: float = MIN_K_PP_FLOOR
) -> pd.DataFrame:
    """Ask a backend, or the user's own object, about each row."""
    prompts = [row.prompt for row in rows]
    texts = [getattr(row, "text", None) or "" for row in rows]
    if not isinstance(model, Backend):
        evidence = _evidence(model)
        ask = partial(_ask_object, model, evidence=evidence)
        with ThreadPoolExecutor(max(workers, 1)) as pool:
            predictions = pool.map(ask, prompts) if workers > 1 else map(ask, prompts)
            return tabulate(predictions, texts, evidence)

    undated = pd.DataFrame({"row_id": np.arange(len(rows)), "date": pd.NaT, "prompt": prompts, "text": texts})
    questions = as_questions("forecast", undated, answers=answers)
    runner = BackendRunner(model, stop_if_unreadable=False, min_k_pp_floor=min_k_pp_floor)
    try:
        return runner.answers(questions)
    except TransitError:
        if answers:
            raise
        return runner.answers(questions, fetch=False)  # The rows with no reply are then dropped one by one.


def _ask_object(model: Any, prompt: str, evidence: LogprobKind) -> Prediction:
    """Ask the user's own model object about one prompt. A failure becomes the prediction's `problem`."""
    try:
        result = model.score(prompt) if evidence == "prompt" else model.generate(prompt)
    except (TimeoutError, RuntimeError) as error:
        # Only the kind: a user's client may put its key in the message.
        return Prediction(problem=type(error).__name__)
    try:
        tokens = Tokens.of_items(result.logprobs or [])
    except (KeyError, TypeError):
        return Prediction(problem="malformed top_logprobs")
    if evidence == "reply":
        return Prediction(content=result.content or "", tokens=tokens)
    spans = align([item.token for item in result.logprobs or []], prompt)
    kept = slice(len(spans))
    alternatives = None if tokens.alternatives is None else tokens.alternatives[kept]
    return Prediction(tokens=Tokens(prompt, spans, tokens.logprobs[kept], alternatives=alternatives))
