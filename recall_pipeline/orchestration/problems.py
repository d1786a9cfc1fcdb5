"""Errors as Dagster's failures, and back again: a message and an exit code, with no stack trace."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import dagster as dg

from recall_pipeline.errors import InputError, ModelError
from recall_pipeline.exits import exit_code, one_line
from recall_pipeline.pipeline.failures import Problem

EXIT_CODE = "exit code"
EXPECTED_ERRORS = (InputError, ModelError, OSError)


@contextmanager
def errors_as_failures(log: dg.DagsterLogManager) -> Iterator[None]:
    """Turn the errors that a user can act on into a Dagster failure with no stack trace and no retry."""
    try:
        yield
    except EXPECTED_ERRORS as error:
        log.error(one_line(error))
        raise dg.Failure(one_line(error), {EXIT_CODE: exit_code(error)}, allow_retries=False) from None


def problem_in(events: Sequence[dg.DagsterEvent]) -> Problem | None:
    """Return why the run with these events failed, or None. Raise KeyboardInterrupt if it was interrupted."""
    if any(event.is_job_success for event in events):
        return None
    for data in (event.step_failure_data for event in events if event.is_step_failure):
        if data.error and "Interrupt" in str(data.error.cls_name):
            raise KeyboardInterrupt
        own = data.user_failure_data
        if own and EXIT_CODE in own.metadata:
            return Problem(own.description or "", int(str(own.metadata[EXIT_CODE].value)))
        if data.error:
            return Problem((data.error.cause or data.error).message.strip(), 1)
    if any(
        event.event_type == dg.DagsterEventType.RUN_CANCELED or "interrupt" in str(event.message) for event in events
    ):
        raise KeyboardInterrupt
    return Problem("Its run was stopped. Run again to resume.", 1)
