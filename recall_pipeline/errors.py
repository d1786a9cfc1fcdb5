"""The failures that a user can act on. Each message names the place and the remedy."""

from collections.abc import Sequence
from importlib.util import find_spec

MAX_PROBLEMS_SHOWN = 50


class InputError(ValueError):
    """The study or one of its files is wrong."""

    @classmethod
    def listing(cls, place: object, problems: Sequence[str]) -> "InputError":
        if len(problems) == 1:
            return cls(f"{place}: {problems[0]}")
        lines = [f"{place} has {len(problems)} problems:"]
        lines += [f"  {problem}" for problem in problems[:MAX_PROBLEMS_SHOWN]]
        if len(problems) > MAX_PROBLEMS_SHOWN:
            lines.append(f"  ... and {len(problems) - MAX_PROBLEMS_SHOWN} more.")
        return cls("\n".join(lines))


class UnreadableFile(InputError):
    """A file of the output folder is missing or damaged."""


class BrokenLedger(InputError):
    """The ledger's hash chain doesn't hold."""

    def __init__(self, path: object, fault: str) -> None:
        super().__init__(
            f"{path} is not whole: {fault}. Restore it from a copy, or move its folder away to start a new ledger."
        )


class ModelError(Exception):
    """One model cannot finish. The others go on."""


class UnusableModel(ModelError):
    """The model is unknown, retired or of the wrong kind, so asking again will not help."""


class ModelChanged(ModelError):
    """Another model answers than the one that the stored replies came from."""


class Stopped(ModelError):
    """The run was cancelled."""


class NoCutoff(ModelError):
    """The model that answers has no known cutoff, so the study must give one."""


class BudgetExceeded(ModelError):
    """Going on would pass the provider's `max_calls` or `max_usd`."""


class TransitError(ModelError, RuntimeError):
    """A request got no reply. It is not an answer, right or wrong."""


class Incomplete(TransitError):
    """Some of a model's requests still have no reply."""

    def __init__(self, lacking: int, total: int, cause: str) -> None:
        super().__init__(lacking, total, cause)
        self.lacking, self.total, self.cause = lacking, total, cause

    def __str__(self) -> str:
        return (
            f"Incomplete: {self.lacking} of {self.total} requests have no reply. {self.cause} "
            "Run again to resume; the replies so far are kept."
        )


def require_extra(extra: str, *modules: str, error: type[Exception] = InputError) -> None:
    if missing := [module for module in modules if find_spec(module) is None]:
        raise error(
            f"This needs the '{extra}' extra ({', '.join(missing)} not installed). "
            f'In a clone of recall-pipeline, run: pip install ".[{extra}]"'
        )
