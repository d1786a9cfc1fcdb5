"""recall-pipeline forecast"""

import logging
from argparse import Namespace

from recall_pipeline.locations import out_path, study_path
from recall_pipeline.pipeline.forward_run import Forecasts, forecast_open_rows
from recall_pipeline.pipeline.running import context_with_budget
from recall_pipeline.report import terminal
from recall_pipeline.results.forecasts import FILE
from recall_pipeline.study.load import Overrides
from recall_pipeline.text import printable

log = logging.getLogger(__name__)


def _overview(found: Forecasts) -> str:
    lines = [["Model", "Open rows", "Live", "Late", "No signal", "Long", "Short"]]
    for model_id, stored in found.stored.items():
        weights, notes = found.table.loc[found.table["model"] == model_id, "weight"], stored.stamp.notes
        counts = [
            len(weights),
            notes["live"],
            notes["late"],
            notes["no signal"],
            (weights > 0).sum(),
            (weights < 0).sum(),
        ]
        lines.append([model_id, *(f"{number:,}" for number in counts)])
    return terminal.table(lines)


def main(options: Namespace) -> int:
    with context_with_budget(study_path(options.study), out_path(options.out), Overrides()) as context:
        found = forecast_open_rows(context, options.model)
    for problem in found.problems:
        log.warning("%s", problem)
    if found.stored:
        print(f"{_overview(found)}\n")
    if any(stored.stamp.notes["late"] for stored in found.stored.values()):
        print("A late answer came after its row's deadline. It is recorded, and will not count as live.")
    print(printable(f"Written to {context.store.root / FILE}"))
    if found.seal:
        print(f"Seal: {found.seal}")
        print("Send the seal to someone, or commit it, before the deadline. That is your proof of when you knew.")
    return found.exit_code
