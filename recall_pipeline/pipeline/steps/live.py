"""Each model's live answers, from the ledger and from the times in files of answers."""

from collections.abc import Collection, Mapping

import pandas as pd

from recall_pipeline.asking.selection import fitted_to
from recall_pipeline.forward import live_rows
from recall_pipeline.forward.ledger import Ledger
from recall_pipeline.forward.live_record import LedgerSummary
from recall_pipeline.forward.live_rows import LiveAnswers
from recall_pipeline.pipeline.asset import AssetContext
from recall_pipeline.pipeline.steps.shared_inputs import IMPORTED_OPEN_ANSWERS, OPEN_ROWS, rows_and_panel
from recall_pipeline.results.types import Assessment
from recall_pipeline.stamps import Stored


def _timed_forecasts(evaluation_rows: Stored, model_id: str) -> pd.DataFrame:
    """Return the model's imported forecasts that have an `answered_at`, on resolved and open rows."""
    wanted = [("model", "=", model_id), ("arm", "=", "forecast"), ("answered_at", ">", pd.Timestamp(0))]
    files = ("imported_answers.parquet", IMPORTED_OPEN_ANSWERS)
    return pd.concat([evaluation_rows.table(name, filters=wanted) for name in files], ignore_index=True)


def live_answers(
    context: AssetContext, evaluation_rows: Stored, ledger: Ledger, evaluations: Mapping[str, Stored]
) -> dict[str, LiveAnswers]:
    """Return the live answers of each of these models that has any recorded answer."""
    rows, open_rows = rows_and_panel(context, evaluation_rows)[0], evaluation_rows.table(OPEN_ROWS)
    found = {}
    for model_id, evaluation in evaluations.items():
        source, lines, parts = context.study.models[model_id].source, ledger.lines(model_id), []
        if len(lines):
            abilities = evaluation.value(Assessment, "evaluation.json").abilities
            parts.append(live_rows.from_ledger(lines, fitted_to(source, rows), abilities, rows, open_rows))
        timed = _timed_forecasts(evaluation_rows, model_id)
        if len(timed):
            parts.append(live_rows.from_stated_times(timed, rows, open_rows, except_on=lines["date"]))
        if parts:
            found[model_id] = live_rows.joined(parts)
    return found


def ledger_summary(ledger: Ledger, scored: Collection[str]) -> LedgerSummary | None:
    if not ledger.length:
        return None
    unscored = {model: lines for model, lines in ledger.lines_by_model().items() if model not in scored}
    return LedgerSummary(ledger.seal, ledger.length, unscored)
