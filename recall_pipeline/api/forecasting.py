"""Today's positions, from Python."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from recall_pipeline.exits import error_for
from recall_pipeline.garbage import collecting_less_often
from recall_pipeline.locations import out_path, study_path
from recall_pipeline.pipeline.forward_run import forecast_study


@collecting_less_often()
def forecast(
    study: Path | str | None = None,
    models: Sequence[str] | str | None = None,
    out: Path | str | None = None,
    seal: str | None = None,
) -> pd.DataFrame:
    """Ask the study's open rows, record the answers in the ledger, and return the table of forecasts.csv.

    It asks the same models as the command does. The table's `attrs` hold the new "seal", and the "recommended" model
    or None. With `seal`, it refuses to go on unless the ledger holds that one. Where the command would exit with 1 it
    raises ModelError, and for 2 InputError. The answers that did arrive are recorded even so.
    """
    found = forecast_study(study_path(study), out_path(out), [models] if isinstance(models, str) else models, seal)
    if found.exit_code:
        raise error_for(found.exit_code, "\n".join(found.problems))
    recommended = next((model.model for model in found.morning.models if model.recommended), None)
    found.table.attrs |= {"seal": found.morning.seal, "recommended": recommended}
    return found.table
