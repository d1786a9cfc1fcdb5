"""How `run` and `audit` end: what they print, and their exit code."""

import logging
from argparse import Namespace
from collections.abc import Collection
from pathlib import Path

from recall_pipeline.report import terminal
from recall_pipeline.results.types import UNFINISHED, Result
from recall_pipeline.store import json_document, read_json_if_any
from recall_pipeline.text import printable

log = logging.getLogger(__name__)


def print_outcome(options: Namespace, result: Result, root: Path, model_ids: Collection[str], exit_code: int) -> int:
    """Print the result, and return the command's exit code."""
    if options.json:
        print(json_document(result), end="")
    else:
        print(f"\n{terminal.short_report(result)}\n")
        if read_json_if_any(root / "result.json", Result) != result:
            print(printable(f"The last report in {root} is kept, and marked as outdated."))
        else:
            print(printable(f"Written to {root}: top3.md, report.html, summary.csv, records.parquet"))
    chosen = [model for model in result.models if model.model in model_ids]
    if exit_code or any(model.status in UNFINISHED for model in chosen):
        return exit_code or 1
    # Either kind of doubt makes a backtest unproven. A planted model is meant to raise it.
    fail_on = set(options.fail_on)
    if "contaminated" in fail_on:
        fail_on.add("suspect")
    raised = [(m.model, name) for m in chosen if m.status != "planted" for name in m.warnings if name in fail_on]
    for model_id, name in raised:
        log.warning("--fail-on: %s is %s", model_id, name)
    return 3 if raised else 0
