"""The kinds of backend: how each is recognised and opened, and the traits that its callers need.

To add a kind, add an entry to `KINDS`. Callers ask `kind_of(source)` for a trait, and never which kind it is.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from platformdirs import user_cache_path

from recall_pipeline.backends.protocol import Abilities, Backend
from recall_pipeline.errors import InputError
from recall_pipeline.study.providers import LOCAL, PYTHON
from recall_pipeline.study.python_code import PythonCode
from recall_pipeline.study.sources import Source

if TYPE_CHECKING:
    from recall_pipeline.backends.budget.spending import SpendingCounters


@dataclass(frozen=True)
class OpenOptions:
    """Where a backend keeps its replies, its rate limits and its count of what is spent."""

    cache: Path
    limits: Path
    spending: "Path | SpendingCounters | None"


@dataclass(frozen=True)
class BackendKind:
    """One kind of backend. `open` imports its code, so that a study loads only the kinds that it uses."""

    matches: Callable[[Source], bool]
    open: Callable[[Source, OpenOptions], Backend]
    # What reports show as the provider. None stands for the provider's name in the study.
    label: str | None = None
    # Its answers are read from the user's file, so there is no model to ask.
    is_imported: bool = False
    # It is asked over a network: it can wait beside other models, and only a probe shows which model answers.
    is_remote: bool = False
    # Its calls may cost money, and are charged to a provider's budget.
    is_billed: bool = False
    # It runs from weights on this machine, which need the `local` extra, have a revision and can be fine-tuned.
    has_weights: bool = False
    # It is the user's own code, which opening it imports. It has no probe, and no count of tokens.
    runs_code: bool = False


def _open_imported(source: Source, options: OpenOptions) -> Backend:
    raise InputError(f"The answers of {source.id!r} were imported, so there is no model to ask.")


def _counters(options: OpenOptions) -> "SpendingCounters":
    from recall_pipeline.backends.budget.spending import SpendingCounters

    return options.spending if isinstance(options.spending, SpendingCounters) else SpendingCounters(options.spending)


def _open_hosted(source: Source, options: OpenOptions) -> Backend:
    from recall_pipeline.backends.hosted.hosted_model import HostedModel

    return HostedModel(source, options.cache, options.limits, _counters(options))


def _open_python(source: Source, options: OpenOptions) -> Backend:
    from recall_pipeline.backends.python.python_model import PythonModel

    return PythonModel(source, options.cache, _counters(options).of(PYTHON, options.limits))


def _open_local(source: Source, options: OpenOptions) -> Backend:
    from recall_pipeline.backends.local.local_model import LocalModel

    return LocalModel(source, options.cache)


# A source is of the first kind that matches it.
KINDS = {
    "imported": BackendKind(
        matches=lambda source: source.predictions is not None,
        open=_open_imported,
        label="imported",
        is_imported=True,
    ),
    "python": BackendKind(
        matches=lambda source: source.call is not None,
        open=_open_python,
        label=PYTHON,
        is_billed=True,
        runs_code=True,
    ),
    "hosted": BackendKind(
        matches=lambda source: source.provider is not None,
        open=_open_hosted,
        is_remote=True,
        is_billed=True,
    ),
    "local": BackendKind(matches=lambda source: True, open=_open_local, label=LOCAL, has_weights=True),
}


def kind_of(source: Source) -> BackendKind:
    """Return the kind of backend that serves this source."""
    return next(kind for kind in KINDS.values() if kind.matches(source))


def provider_label(source: Source) -> str:
    """Return what results and reports show as this source's provider."""
    return kind_of(source).label or source.provider_name


def kind_with_label(label: str) -> BackendKind:
    """Return the kind behind a `provider_label`, for a stored result that has no source."""
    return next((kind for kind in KINDS.values() if kind.label == label), KINDS["hosted"])


def user_cache() -> Path:
    """Return the cache folder that all of this user's studies share."""
    return user_cache_path("recall-pipeline")


def open_backend(
    source: Source, cache: Path, limits: Path | None = None, spending: "Path | SpendingCounters | None" = None
) -> Backend:
    """Open a source's backend. By default the rate limits are per user, so that they hold across studies.

    Backends with the same `spending` share their providers' budgets. With none, this one has its own.
    """
    options = OpenOptions(cache, limits or user_cache() / "limits", spending)
    backend = kind_of(source).open(source, options)
    backend.prompt_template = source.prompt_template
    return backend


def open_stored_replies(source: Source, abilities: Abilities, cache: Path) -> Backend:
    """Open a source that was read back from an output folder, only to read its replies. It runs no code."""
    if source.folder:
        source = source.model_copy(update={"folder": cache / source.folder})  # A planted one is relative to the cache.
    if kind_of(source).runs_code:
        source = source.model_copy(update={"revision": abilities.revision})
        source._code = PythonCode(source.call or "", cache, function=lambda prompt, as_of: None)
    backend = open_backend(source, cache)
    backend.urgent = True
    backend.cancelled = lambda: True
    return backend
