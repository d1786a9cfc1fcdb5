"""Today's positions, from Python."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from recall_pipeline.errors import ModelError
from recall_pipeline.locations import out_path, study_path
from recall_pipeline.pipeline.forward_run import forecast_open_rows
from recall_pipeline.pipeline.running import context_with_budget
from recall_pipeline.study.load import Overrides


def forecast(
    study: Path | str | None = None, models: Sequence[str] | str | None = None, out: Path | str | None = None
) -> pd.DataFrame:
    """Ask the study's open rows, record the answers in the ledger, and return the table of forecasts.csv.

    By default it asks the top three, the members of their blend, and the models that wait for clean rows. The seal is
    in the table's `attrs["seal"]`. If a model fails, the others' answers are recorded, and ModelError is raised.
    """
    with context_with_budget(study_path(study), out_path(out), Overrides()) as context:
        found = forecast_open_rows(context, [models] if isinstance(models, str) else models)
    if found.errors:
        raise ModelError("\n".join(found.problems))
    found.table.attrs["seal"] = found.seal
    return found.table
