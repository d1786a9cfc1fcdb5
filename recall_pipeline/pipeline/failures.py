"""Why a model has no result, kept for the reports and the sensors."""

from typing import NamedTuple

from recall_pipeline.errors import UnusableModel
from recall_pipeline.exits import exit_code
from recall_pipeline.pipeline.asset import AssetContext
from recall_pipeline.pipeline.dependencies import settings_version
from recall_pipeline.results.types import Failure
from recall_pipeline.store import read_json_if_any, write_json

_FILE = "failure.json"


class Problem(NamedTuple):
    """Why a run failed."""

    message: str
    exit_code: int


def record(context: AssetContext, error: Exception, message: str) -> None:
    """Store why the context's model failed."""
    is_final = isinstance(error, UnusableModel)
    failure = Failure(message, is_final, settings_version(context), context.budget_id, exit_code(error))
    write_json(context.path(_FILE), failure)


def clear(context: AssetContext) -> None:
    context.path(_FILE).unlink(missing_ok=True)


def failure_of(context: AssetContext) -> Failure | None:
    """Return the model's last failure, unless the study has changed since. An abandoned model's failure stays."""
    failure = read_json_if_any(context.path(_FILE), Failure)
    if failure and (failure.settings == settings_version(context) or is_abandoned(context)):
        return failure
    return None


def is_abandoned(context: AssetContext) -> bool:
    """Return whether a watch found this model and it proved unusable. Nobody listed it, so nobody has to mend it."""
    if not context.model.discovered:
        return False
    failure = read_json_if_any(context.path(_FILE), Failure)
    return failure is not None and failure.final
