"""What an asset is, and whether its stored files still follow from their inputs.

This imports no Dagster, so that a run with nothing to do can find that out without the seconds that the import takes.
"""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from recall_pipeline.backends.protocol import Backend
from recall_pipeline.backends.registry import open_backend, user_cache
from recall_pipeline.errors import InputError
from recall_pipeline.garbage import collecting_less_often
from recall_pipeline.locations import celery_broker
from recall_pipeline.stamps import Check, Stamp, Stored
from recall_pipeline.store import Store, digest, file_digest, read_json_if_any, write_json
from recall_pipeline.study.models import Model
from recall_pipeline.study.sources import Source
from recall_pipeline.study.study import Study
from recall_pipeline.version import VERSION

# The groups of assets. Those of PER_MODEL have a partition for each model, as do those of FORWARD that are no fan-in.
INPUTS = "inputs"
PER_MODEL = "per_model"
RESULTS = "results"
FORWARD = "forward_test"

# The external assets. Nothing makes them: a new version of one tells Dagster that its dependants are stale.
STUDY = "study"
MODEL_SETTINGS = "model_settings"
UNFINISHED_MODELS = "unfinished_models"
# These two outlast a run. A morning's forecast and the ranking meet only through them, so neither waits for the other.
LEDGER = "ledger"
LAST_RANKING = "last_ranking"
_GROUP_EXTERNAL_DEPS = {INPUTS: (STUDY,), PER_MODEL: (), RESULTS: (STUDY, UNFINISHED_MODELS), FORWARD: ()}


def source_version(package: Path) -> str:
    """Return the release's number with a hash of its code and templates, so that any edit to them changes it."""
    files = sorted(path for pattern in ("*.py", "*.jinja", "*.css") for path in package.rglob(pattern))
    # An installed package also holds the default study's folder. An editor's lock files begin with a dot.
    names = [path.relative_to(package).as_posix() for path in files if not path.name.startswith(".")]
    hashes = {name: file_digest(package / name) for name in names if not name.startswith("data/")}
    return f"{VERSION}+{digest(hashes)[:12]}"


# Taken at import, since a process goes on running the code that it has loaded.
SOURCE_VERSION = source_version(Path(__file__).parents[1])


class NotReady(InputError):
    """An upstream asset has to be materialised first. It is no fault of the model."""


@dataclass(frozen=True)
class AssetContext:
    """What an asset works on. The steps with one `budget_id` share the providers' budgets."""

    study: Study
    store: Store
    model_id: str | None = None
    budget_id: str = ""
    cancelled: Callable[[], bool] = lambda: False
    # Set by the main thread to stop the backends of the others.
    interrupted: threading.Event = field(default_factory=threading.Event)

    @property
    def model(self) -> Model:
        return self.study.models[self.model_id or ""]

    @property
    def limits(self) -> Path:
        """The folder of rate limits. Workers on several machines share only the output folder."""
        return (self.store.cache if celery_broker() else user_cache()) / "limits"

    def for_model(self, model_id: str | None) -> "AssetContext":
        return replace(self, model_id=model_id)

    def sources(self, model_ids: Iterable[str]) -> dict[str, Source]:
        return {model_id: self.study.models[model_id].source for model_id in model_ids}

    def path(self, name: str) -> Path:
        """Return the path of a file in the model's folder, or in the shared one if there is no model."""
        return self.store.folder(self.model_id) / name

    def stamp_path(self, asset_name: str) -> Path:
        return self.path(f"stamps/{asset_name}.json")

    def last_output(self, asset_name: str) -> Stored | None:
        """Return the files that an asset last wrote, current or not, or None if they are missing or damaged."""
        stamp = read_json_if_any(self.stamp_path(asset_name), Stamp)
        if stamp is None:
            return None
        stored = Stored(self.store.root, stamp)
        return stored if stored.is_whole else None

    def backend(self, source: Source, urgent: bool = False, cache: Path | None = None) -> Backend:
        """Open a backend that draws on this run's budgets, and stops when the run is cancelled.

        An `urgent` one sends its requests directly, and doesn't wait for a run that is asking the same model.
        `cache` takes the place of the study's folder of replies.
        """
        backend = open_backend(source, cache or self.store.cache, self.limits, self.store.spending(self.budget_id))
        backend.cancelled = lambda: self.interrupted.is_set() or self.cancelled()
        backend.urgent = urgent
        return backend


@dataclass(frozen=True)
class AssetOutput:
    """What an asset wrote, its main file first. `retry` asks a later run to try for what is still lacking."""

    files: list[Path]
    notes: dict[str, Any] = field(default_factory=dict)
    checks: dict[str, Check] = field(default_factory=dict)
    retry: bool = False


@dataclass(frozen=True, eq=False)
class Asset:
    """One step of the pipeline. `make` takes the context, and then each upstream asset's files by that asset's name."""

    make: Callable[..., AssetOutput]
    group: str
    upstream: Sequence["Asset"] = ()
    # Returns the part of the study that it reads.
    settings: Callable[[AssetContext], Any] = lambda context: None
    # Only for an asset that calls a model. Raise it with any change to what the asset writes from the same inputs.
    own_version: str | None = None
    # The description of each of its checks, by name.
    checks: Mapping[str, str] = field(default_factory=dict)
    # It takes None for an input that isn't current, and a mapping from model ids for one that has partitions.
    fan_in: bool = False
    # The external assets that it depends on, besides its group's. Dagster marks only direct dependants as stale.
    external_deps: tuple[str, ...] = ()
    # Given its files and a model's id, returns all in them that bears on that model. By default that is everything.
    part_for_model: Callable[[Stored, str], Any] | None = None

    @property
    def name(self) -> str:
        return self.make.__name__

    @property
    def code_version(self) -> str:
        """That of the whole source, so that any change to it outdates the asset, unless it has its own version."""
        return self.own_version or SOURCE_VERSION

    @property
    def per_model(self) -> bool:
        return self.group == PER_MODEL or (self.group == FORWARD and not self.fan_in)

    @property
    def all_external_deps(self) -> tuple[str, ...]:
        return (*_GROUP_EXTERNAL_DEPS[self.group], *self.external_deps)

    def own_context(self, context: AssetContext) -> AssetContext:
        """Return the context without its model, unless this asset is made for each model."""
        return context if self.per_model else context.for_model(None)

    def stamp_path(self, context: AssetContext) -> Path:
        return self.own_context(context).stamp_path(self.name)

    def lock_name(self, context: AssetContext) -> str:
        return self.stamp_path(context).relative_to(context.store.cache.parent).as_posix()

    def last(self, context: AssetContext) -> Stored | None:
        return self.own_context(context).last_output(self.name)


def _version_of(stored: Stored | dict[str, Stored | None] | None) -> Any:
    if isinstance(stored, dict):
        return {model_id: _version_of(partition) for model_id, partition in stored.items()}
    return stored.version if stored else None


class Snapshot:
    """Which outputs are current now. It remembers its answers, so take a new one after anything is written."""

    def __init__(self, context: AssetContext) -> None:
        self.context = context
        self._current: dict[tuple[str, str | None], Stored | None] = {}

    def inputs(self, asset: Asset, model_id: str | None) -> dict[str, Any]:
        """Return the arguments of `asset.make`, with None for each that isn't current."""
        inputs: dict[str, Any] = {}
        for upstream in asset.upstream:
            if upstream.per_model and not asset.per_model:
                inputs[upstream.name] = {each: self.current(upstream, each) for each in self.context.study.models}
            else:
                inputs[upstream.name] = self.current(upstream, model_id)
        return inputs

    def expected(self, asset: Asset, model_id: str | None, given: str) -> str:
        """Return the hash that the asset's stamp would hold if it were made now."""
        settings = asset.settings(asset.own_context(self.context.for_model(model_id)))
        inputs, versions = self.inputs(asset, model_id), []
        for upstream in asset.upstream:
            stored = inputs[upstream.name]
            if stored and model_id and upstream.part_for_model:
                versions.append(digest(upstream.part_for_model(stored, model_id)))
            else:
                versions.append(_version_of(stored))
        return digest(asset.code_version, settings, versions, given)

    def current(self, asset: Asset, model_id: str | None = None) -> Stored | None:
        """Return the asset's files if they follow from today's code, settings and inputs, and otherwise None."""
        key = (asset.name, model_id if asset.per_model else None)
        if key not in self._current:
            last = asset.last(self.context.for_model(model_id))
            is_current = last is not None and last.stamp.inputs == self.expected(asset, model_id, last.stamp.given)
            self._current[key] = last if is_current else None
        return self._current[key]

    def is_finished(self, asset: Asset, model_id: str | None = None) -> bool:
        """Return whether the asset is current, with nothing left to try again in it or upstream of it."""
        stored = self.current(asset, model_id)
        if stored is None or stored.stamp.retry:
            return False
        upstream = [each for each in asset.upstream if asset.per_model or not each.per_model]
        return all(self.is_finished(each, model_id) for each in upstream)


def _lock_names(asset: Asset, context: AssetContext) -> list[str]:
    """Return the asset's lock. A fan-in also locks the partitions that it reads, or a concurrent run could drop one."""
    names = [asset.lock_name(context)]
    for upstream in asset.upstream:
        if asset.fan_in and upstream.per_model:
            names += [upstream.lock_name(context.for_model(model_id)) for model_id in sorted(context.study.models)]
    return names


@collecting_less_often()
def materialise(asset: Asset, context: AssetContext, given: str = "", **keywords: Any) -> Stored:
    """Make one asset from its stored inputs, unless it is current, and return its files.

    `keywords` are passed on to it. `given` is a hash of whatever in them does not come from the study's files.
    """
    context = asset.own_context(context)
    with context.store.locks(_lock_names(asset, context)):
        snapshot = Snapshot(context)
        stored = snapshot.current(asset, context.model_id)
        if stored and not stored.stamp.retry and stored.stamp.given == given:
            return stored
        inputs = snapshot.inputs(asset, context.model_id)
        absent = [name for name, each in inputs.items() if each is None]
        if absent and not asset.fan_in:
            raise NotReady(
                f"{asset.name} needs {', '.join(absent)}: missing, damaged or outdated in {context.store.root}. "
                f"Materialise {absent[0]} first, or select all the assets."
            )
        expected = snapshot.expected(asset, context.model_id, given)
        output = asset.make(context, **inputs, **keywords)
        files = {path.relative_to(context.store.root).as_posix(): file_digest(path) for path in output.files}
        stamp = Stamp(expected, files, given, output.retry, output.notes, output.checks)
        write_json(asset.stamp_path(context), stamp)
        return Stored(context.store.root, stamp)
