"""Each model's live answers, from the ledger and from the times in files of answers. No model is opened for them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from recall_pipeline.backends.registry import kind_of
from recall_pipeline.forward.kept_rows import KeptRows, update_kept_rows
from recall_pipeline.forward.ledger import Ledger
from recall_pipeline.forward.live_record import EarlierRecord, LedgerSummary, LiveRecord, live_panel, live_record
from recall_pipeline.forward.live_rows import LiveAnswers, live_answers
from recall_pipeline.forward.matching import StudyRows
from recall_pipeline.forward.versions import ModelVersion, by_version, may_see_the_present, with_other_wordings
from recall_pipeline.metrics.panel import Panel
from recall_pipeline.pipeline.asset import AssetContext
from recall_pipeline.pipeline.steps.shared_inputs import IMPORTED_OPEN_ANSWERS, OPEN_ROWS, rows_and_panel
from recall_pipeline.ranking.ranking_entry import RankingEntry
from recall_pipeline.results.types import Assessment, ModelResult, Result
from recall_pipeline.stamps import Stored
from recall_pipeline.study.models import Model


@dataclass(frozen=True)
class LiveTest:
    """`answers` has those of each model's present version, if it has any, and `panel` the returns that score them."""

    ledger: LedgerSummary | None
    answers: dict[str, LiveAnswers] = field(default_factory=dict)
    panel: Panel | None = None
    cost_bps: float = 0.0

    def record(self, model_id: str, entry: RankingEntry | None = None) -> LiveRecord | None:
        if self.panel is None or model_id not in self.answers:
            return None
        return live_record(self.answers[model_id], self.panel, self.cost_bps, entry)

    def added_to(self, result: Result, entries: Mapping[str, RankingEntry]) -> Result:
        """Return the result with the live record of each model that has no other result, and with true coverages."""
        models = [self._added_to_line(line, entries.get(line.model)) for line in result.models]
        return replace(result, models=models, ledger=self.ledger)

    def _added_to_line(self, line: ModelResult, entry: RankingEntry | None) -> ModelResult:
        if entry is None or line.assessment is None:
            return replace(line, live=self.record(line.model))
        if not line.live or not line.live.rows:
            return line
        coverage = line.live.coverage
        if not entry.live_only:
            has_position = np.abs(entry.backtest.signal) > 0
            coverage = float(has_position[entry.backtest.asked | self.answers[line.model].due].mean())
        return replace(line, assessment=replace(line.assessment, coverage=coverage))


def _timed_forecasts(context: AssetContext, evaluation_rows: Stored) -> pd.DataFrame:
    """Return the model's imported forecasts that have an `answered_at`, on resolved and open rows."""
    if not kind_of(context.model.source).is_imported:
        return pd.DataFrame()
    wanted = [("model", "=", context.model_id), ("arm", "=", "forecast"), ("answered_at", ">", pd.Timestamp(0))]
    files = ("imported_answers.parquet", IMPORTED_OPEN_ANSWERS)
    return pd.concat([evaluation_rows.table(name, filters=wanted) for name in files], ignore_index=True)


def _lines_of(ledger: Ledger, model_id: str, model: Model | None, found: Assessment | None) -> pd.DataFrame:
    """Return a model's lines. Once anything shows that it may see the present, that holds for all of them."""
    lines = ledger.lines(model_id)
    flags = lines["sees_present"]
    # Format 3 has no such field, so nothing is known of a model of its that the study no longer lists.
    by_the_study = may_see_the_present(model) if model else flags.isna().any()
    return lines.assign(sees_present=bool(by_the_study or flags.eq(True).any() or (found and found.live_only)))


def _earlier_versions(
    lines: pd.DataFrame, present: ModelVersion | None, kept: KeptRows
) -> list[tuple[str, LiveAnswers]]:
    """Return the answers of each version among these lines, with a few words that tell it from the others."""
    return [
        (version.difference(present) if present else "no longer listed", live_answers(own, kept, has_ended=True))
        for version, own in by_version(lines)
    ]


def live_test(context: AssetContext, evaluation_rows: Stored | None, evaluations: Mapping[str, Stored]) -> LiveTest:
    """Judge every recorded answer. `evaluations` has those of the models that have a result."""
    study, ledger = context.study, Ledger.of(context.store)
    summary = LedgerSummary(ledger.seal, ledger.length) if ledger.length else None
    if evaluation_rows is None or not pq.read_metadata(evaluation_rows.path()).num_rows:
        return LiveTest(summary)
    stated = {model_id: _timed_forecasts(context.for_model(model_id), evaluation_rows) for model_id in study.models}
    if summary is None and not any(map(len, stated.values())):
        return LiveTest(None)
    rows, panel = rows_and_panel(context, evaluation_rows)
    panel, cost_bps = live_panel(panel, rows), study.settings.cost_bps
    study_rows = StudyRows.of(rows, evaluation_rows.table(OPEN_ROWS), study.settings.timezone)
    kept = update_kept_rows(ledger, study_rows, context.sources(study.models).values())
    answers, earlier = {}, []
    for model_id in dict.fromkeys([*study.models, *ledger.models]):
        model, version = study.models.get(model_id), None
        found = evaluations[model_id].value(Assessment, "evaluation.json") if model_id in evaluations else None
        lines = _lines_of(ledger, model_id, model, found)
        if model:
            version = ModelVersion.of(model.source, found.abilities if found else None, lines)
            lines = with_other_wordings(lines, kept, model.source)
            is_own = version.gave(lines)
            if is_own.any() or len(stated[model_id]):
                answers[model_id] = live_answers(lines[is_own], kept, stated[model_id])
            lines = lines[~is_own]
        earlier += [
            EarlierRecord(model_id, what, live_record(each, panel, cost_bps))
            for what, each in _earlier_versions(lines, version, kept)
        ]
    return LiveTest(replace(summary, earlier=earlier) if summary else None, answers, panel, cost_bps)
