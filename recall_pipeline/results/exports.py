"""summary.csv."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import astuple
from typing import Any

import pandas as pd

from recall_pipeline.ranking.board import Scores
from recall_pipeline.results.analysis_types import Analysis
from recall_pipeline.results.types import ModelResult, Result
from recall_pipeline.stats.estimates import Interval

_FORMULA_INSIDE = re.compile(r"[;\t]\s*[=+\-@]")


def _ends(name: str, interval: Interval | None) -> dict[str, float | None]:
    """The three columns of an estimate and its interval."""
    value, lo, hi = astuple(interval) if interval else (None, None, None)
    return {name: value, f"{name}_lo": lo, f"{name}_hi": hi}


def _figures(prefix: str, scores: Scores | None) -> dict[str, float | None]:
    found = {"ic": scores.ic, "sharpe": scores.sharpe} if scores else {"ic": None, "sharpe": None}
    return {f"{prefix}_{name}": each.value if each else None for name, each in found.items()}


def _analysis(analysis: Analysis | None) -> dict[str, float | None]:
    costs, residual = (analysis.costs, analysis.residual) if analysis else (None, None)
    return {
        "gross_sharpe": costs.gross_sharpe.value if costs else None,
        "breakeven_bps": costs.breakeven_bps.value if costs and costs.breakeven_bps else None,
        **_ends("residual_ic", residual.ic if residual else None),
    }


def _tradable(analysis: Analysis | None) -> dict[str, float | None]:
    found = analysis.tradable if analysis else None
    return {
        **_ends("tradable_ic", found.ic if found else None),
        "tradable_sharpe": found.costs.net_sharpe.value if found and found.costs else None,
    }


def _line(model: ModelResult, trial: bool) -> dict[str, Any]:
    memory, found, clean = model.memory, model.assessment, model.clean
    return {
        "model": model.model,
        "rank": model.rank,
        **_ends("clean_acc", model.clean_acc),
        "all_rows_acc": model.all_rows_acc,
        "memguard_acc": model.memguard_acc,
        "holdout_auc": found.holdout_auc if found else None,
        "parse_rate": found.parse_rate if found else None,
        **_ends("inflation", memory.inflation.points if memory and memory.inflation else None),
        "effective_cutoff": memory.cutoff if memory else model.cutoff,
        "warnings": ";".join(model.warnings),
        "status": f"trial: {model.status}" if trial else model.status,
        **_ends("ic", clean.ic if clean else None),
        **_ends("sharpe", clean.sharpe if clean else None),
        **_figures("all_rows", model.all_rows),
        **_figures("masked", model.masked if memory and memory.mask and memory.mask.status == "holds" else None),
        "brier": model.brier,
        "coverage": found.coverage if found else None,
        "memory": memory.verdict if memory else None,
        "memory_end": memory.end.date if memory and memory.end else None,
        "cost_usd": found.cost_usd if found else None,
        "clean_rows": model.clean_rows if memory else None,
        "clean_from": model.clean_from,
        "clean_to": model.clean_to,
        "live_rows": (model.live.rows if model.live else 0) if memory or model.live else None,
        **_ends("live_ic", model.live.ic if model.live else None),
        **_analysis(model.analysis),
        **_tradable(model.analysis),
        "recommended": model.recommended,
        "failed_checks": ";".join(model.failures),
    }


SUMMARY_COLUMNS = list(_line(ModelResult("", "", None, "", ""), False))


def summary(result: Result) -> pd.DataFrame:
    """A line a model, best first."""
    table = pd.DataFrame([_line(model, result.trial) for model in result.models], columns=SUMMARY_COLUMNS)
    texts = ("model", "warnings", "status", "memory", "effective_cutoff", "memory_end", "clean_from", "clean_to")
    numbers = table.columns.drop([*texts, "recommended", "failed_checks"])
    return table.astype({name: "Int64" if name in ("rank", "clean_rows", "live_rows") else float for name in numbers})


def _cell(value: Any) -> Any:
    if isinstance(value, str) and value.startswith(("=", "+", "-", "@")):
        return f"'{value}"  # Or a spreadsheet would run it as a formula.
    return round(value, 6) + 0.0 if isinstance(value, float) else value


def csv_text(header: Sequence[str], lines: Iterable[Sequence[Any]]) -> str:
    """Return a CSV file in which no cell is a spreadsheet's formula."""
    text = io.StringIO()
    # Quoted, so that a spreadsheet which splits on semicolons can't find a formula inside an id.
    plain, quoted = (csv.writer(text, lineterminator="\n", quoting=mode) for mode in (csv.QUOTE_MINIMAL, csv.QUOTE_ALL))
    plain.writerow(header)
    for line in lines:
        writer = quoted if any(isinstance(cell, str) and _FORMULA_INSIDE.search(cell) for cell in line) else plain
        writer.writerow(map(_cell, line))
    return text.getvalue()


def summary_csv(result: Result) -> str:
    return csv_text(SUMMARY_COLUMNS, (list(_line(model, result.trial).values()) for model in result.models))
