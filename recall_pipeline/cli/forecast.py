"""recall-pipeline forecast"""

import logging
from argparse import Namespace
from pathlib import Path
from typing import Any

import msgspec

from recall_pipeline.errors import InputError, ModelError
from recall_pipeline.exits import exit_code, one_line
from recall_pipeline.forward.morning import Morning, utc_now
from recall_pipeline.locations import out_path, study_path
from recall_pipeline.pipeline.forward_run import Forecasts, forecast_study
from recall_pipeline.report import positions, terminal
from recall_pipeline.results.forecasts import FILE, as_written, no_forecasts
from recall_pipeline.store import json_document
from recall_pipeline.text import printable

log = logging.getLogger(__name__)
_MODEL_FIELDS = ("model", "recommended", "open_rows", "live", "late", "unanswered", "long", "short", "problem", "notes")


def _as_json(found: Forecasts) -> str:
    morning, deadline = found.morning, found.morning.feed.deadline
    models: list[dict[str, Any]] = msgspec.to_builtins(morning.models)
    document = {
        "exit_code": found.exit_code,
        "problems": found.problems,
        "date": morning.feed.date,
        "deadline": f"{deadline.isoformat()}Z" if deadline else None,
        "seal": morning.seal,
        "new_ledger": found.is_new_ledger,
        "models": [{name: model[name] for name in _MODEL_FIELDS} for model in models],
        "not_asked": morning.not_asked,
        "forecasts": as_written(found.table).to_dict("records"),
    }
    return json_document(document)


def _as_text(found: Forecasts, out: Path) -> str:
    morning = found.morning
    lines = [positions.status(morning), *positions.remarks(morning)]
    if any(model.late for model in morning.models):
        lines.append("A late answer came after its row's deadline. It is recorded, and will not count as live.")
    lines.append(f"Written to {out.resolve() / FILE}")
    if morning.seal:
        lines.append(f"Seal: {morning.seal}")
        lines.append("Send the seal to someone, or commit it, before the deadline. It is your proof of when you knew.")
    return "\n".join([terminal.table(positions.counts(morning)), "", *map(printable, lines)])


def main(options: Namespace) -> int:
    out = out_path(options.out)
    try:
        found = forecast_study(study_path(options.study), out, options.model, options.seal)
    except (InputError, ModelError, OSError) as error:
        if options.json:
            morning = Morning(utc_now(), problem=one_line(error), exit_code=exit_code(error))
            print(_as_json(Forecasts(morning, no_forecasts(), [])), end="")
        raise
    print(_as_json(found) if options.json else f"{_as_text(found, out)}\n", end="")
    for problem in found.problems:
        log.warning("%s", problem)
    return found.exit_code
