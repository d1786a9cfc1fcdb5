"""Score new prompts with a model's stored baseline and calibrator."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from recall_pipeline.api.library import EvalRow, features_of
from recall_pipeline.backends.budget.spending import SpendingCounters
from recall_pipeline.backends.protocol import Abilities, Backend
from recall_pipeline.backends.registry import kind_of, open_backend
from recall_pipeline.errors import InputError
from recall_pipeline.mia.calibrator import MCSCalibrator, discounted, ordered
from recall_pipeline.mia.control import ControlBaseline, z_scores
from recall_pipeline.mia.scoring import matrix
from recall_pipeline.mia.trust import in_range
from recall_pipeline.results.calibrated import Calibrated, read_calibrated
from recall_pipeline.results.migrations import calibrated_from_format_1
from recall_pipeline.store import Store
from recall_pipeline.study.sources import Source


@dataclass(frozen=True)
class GuardedAnswer:
    """`reason` says why there is no `penalized_confidence`, and is None where there is one."""

    direction: int | None
    raw_confidence: float | None
    p_memorized: float | None
    penalized_confidence: float | None
    reason: str | None
    signal: float | None = None


@dataclass(frozen=True)
class Guard:
    """A model with its stored baseline and calibrator, which discounts its answers to prompts it may have seen."""

    model: Backend
    reference: Backend | None
    baseline: ControlBaseline
    calibrator: MCSCalibrator | None
    stored: Calibrated

    @classmethod
    def load(cls, out: Path | str, model_id: str) -> "Guard":
        """Return the guard of a model that has finished in the output folder `out`."""
        store = Store.at(out)
        stored = read_calibrated(store, model_id) or calibrated_from_format_1(store, store.folder(model_id))
        if stored is None:
            raise InputError(f"{store.root} has no finished results for {model_id!r}. Check the id, or run it.")
        calibrator = stored.calibrator.restore() if stored.calibrator else None
        counters = SpendingCounters()  # The model and its reference share their providers' budgets.
        used = stored.reference
        reference = None
        if used and used.source and used.abilities and calibrator and "ref_delta" in calibrator.feature_order:
            reference = _reopen(store, used.source, used.abilities, counters)
        model = _reopen(store, stored.source, stored.abilities, counters)
        return cls(model, reference, stored.baseline, calibrator, stored)

    def score(self, prompts: str | Iterable[str | EvalRow]) -> list[GuardedAnswer]:
        """Return an answer for each prompt. An EvalRow can name the `text` to score, as the study's rows may."""
        given = [prompts] if isinstance(prompts, str) else prompts
        rows = [EvalRow(item) if isinstance(item, str) else item for item in given]
        # The features must be computed as they were when the calibrator was fitted.
        floor = -math.inf if self.stored.min_k_pp_floor is None else self.stored.min_k_pp_floor
        table = features_of(self.model, self.reference, rows, answers=True, min_k_pp_floor=floor)
        scores = z_scores(matrix(table), self.baseline)
        p_memorized = np.full(len(rows), np.nan)
        is_in_range = np.ones(len(rows), dtype=bool)
        if self.calibrator and self.stored.audit:
            p_memorized = self.calibrator.probabilities(scores)
            is_in_range = in_range(ordered(scores, self.calibrator.feature_order), self.stored.audit.score_range)
        columns = [table[name].tolist() for name in ("direction", "confidence", "signal", "problem")]
        return list(map(self._answer, *columns, p_memorized.tolist(), is_in_range))

    def _why_no_discount(self, p_memorized: float, is_in_range: bool, confidence: float, problem: str) -> str | None:
        """Return why a prompt's confidence is not discounted, or None if it is."""
        audit = self.stored.audit
        if audit is None:
            return f"There is no calibrator: {self.stored.no_calibrator}."
        if not audit.trusted:
            return f"The calibrator is not trusted. {audit.reason}"
        if math.isnan(p_memorized):
            return f"The prompt could not be scored: {problem}."
        if not is_in_range:
            return "The prompt does not resemble the rows that the calibrator was fitted on."
        if math.isnan(confidence):
            return "The reply gave no confidence."
        return None

    def _answer(
        self, direction: float, confidence: float, signal: float, problem: str, p_memorized: float, is_in_range: bool
    ) -> GuardedAnswer:
        reason = self._why_no_discount(p_memorized, is_in_range, confidence, problem)
        return GuardedAnswer(
            direction=None if math.isnan(direction) else int(direction),
            raw_confidence=_none_if_nan(confidence),
            p_memorized=_none_if_nan(p_memorized),
            penalized_confidence=None if reason else discounted(confidence, p_memorized),
            reason=reason,
            signal=_none_if_nan(signal),
        )


def _none_if_nan(value: float) -> float | None:
    return None if math.isnan(value) else value


def _reopen(store: Store, source: Source, abilities: Abilities, counters: SpendingCounters) -> Backend:
    """Open the very model that was calibrated, or raise InputError if it has changed."""
    if source.folder:
        source = source.model_copy(update={"folder": store.cache / source.folder})
    elif kind_of(source).has_weights:
        source = source.model_copy(update={"revision": abilities.revision})
    backend = open_backend(source, store.cache, spending=counters)
    found = backend.abilities()
    if found.evidence != abilities.evidence or found.revision != abilities.revision:
        raise InputError(f"{source.id} has changed since it was calibrated. Run the study again.")
    return backend
