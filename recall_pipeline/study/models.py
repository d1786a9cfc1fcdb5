"""The study's models, each resolved to its source and its cutoff."""

import datetime as dt
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from recall_pipeline.errors import InputError, NoCutoff
from recall_pipeline.store import read_json
from recall_pipeline.study.cutoffs import KnownCutoff, is_moving, known_cutoff
from recall_pipeline.study.discovered import Discovery, unbounded
from recall_pipeline.study.entries import LIVE, ModelEntry, Plant
from recall_pipeline.study.model_names import plain_name, snapshot_day
from recall_pipeline.study.providers import LOCAL
from recall_pipeline.study.settings import Settings
from recall_pipeline.study.sources import Source, resolve_source
from recall_pipeline.text import printable

PLANTED_RECORD = "planted.json"
UNSETTLED = dt.date.max
_ADD_A_CUTOFF = "Add `cutoff = YYYY-MM-DD`: the last day of its training data, or its release."
_CUTOFF_FOR_A_FUNCTION = (
    'a Python model needs a cutoff. Add `cutoff = "live"` to count only answers that are recorded before their '
    "outcomes. If its tools keep to as_of, you may give the cutoff of the model inside it, as YYYY-MM-DD."
)
LIVE_ONLY = "only its live answers are clean"
_FIRST_SEEN = "the day first seen"
_WEIGHTS_REPLACED = "its maker replaces the weights behind this name"


@dataclass(frozen=True)
class PlantedRecord:
    """What a planted model was taught."""

    base: str
    cutoff: dt.date
    epochs: int
    seed: int
    row_ids: list[str]


@dataclass(frozen=True)
class Model:
    """A hosted model's cutoff is final only after `settle_cutoff`. `stated` says that the user gave it.

    `redirected` says that it is the date of a newer model, to which the name now leads. `released` is given
    where the cutoff is only its maker's word, and the model came out later. With `live_only`, any row may be known to
    it, and its cutoff is final only once the rows are read."""

    source: Source
    cutoff: dt.date
    cutoff_basis: str
    recipe: Plant | None = None
    planted: bool = False
    discovered: bool = False
    stated: bool = False
    redirected: bool = False
    first_seen: dt.date | None = None
    released: dt.date | None = None
    own_cutoffs: Mapping[str, dt.date] = field(default_factory=dict, repr=False, hash=False)
    live_only: bool = False

    @property
    def id(self) -> str:
        return self.source.id


def answer_files(models: Mapping[str, Model]) -> dict[str, Path]:
    """Return the file of each model whose answers are imported, by the model's id."""
    return {model_id: model.source.predictions for model_id, model in models.items() if model.source.predictions}


def _own_cutoffs(settings: Settings, home: Path) -> dict[str, dt.date]:
    if settings.cutoffs in ("documented", "release"):
        return {}
    from recall_pipeline.study.cutoffs_file import read_cutoffs

    return {plain_name(key): day for key, day in read_cutoffs(home / settings.cutoffs.replace("\\", "/")).items()}


def _by_name(name: str, settings: Settings) -> KnownCutoff | None:
    return known_cutoff(name, by_release=settings.cutoffs == "release")


def _applies_to(known: KnownCutoff, name: str, source: Source) -> bool:
    """Return whether a known cutoff can be relied on for this source.

    Any server can call its model gpt-4o, so a closed model's date holds only at its maker or a cloud, under its
    maker's prefix, or in a file of answers.
    """
    at_maker = bool(source.provider and known.maker and source.provider.serves(known.maker))
    return not known.closed or at_maker or "/" in plain_name(name) or source.predictions is not None


def _with_release(model: Model, known: KnownCutoff | None) -> Model:
    """Return the model with its release date, unless the user vouches for its cutoff, or that is as late."""
    if model.stated or model.planted or not known or not known.released or known.released <= model.cutoff:
        return model
    return replace(model, released=max(known.released, model.released or known.released))


def resolve_model(
    entry: ModelEntry, settings: Settings, home: Path, own_cutoffs: Mapping[str, dt.date] | None = None
) -> Model:
    """Return a model with its source and its cutoff, or raise ValueError if it needs a cutoff and has none."""
    source = resolve_source(entry, settings, home)
    if entry.cutoff == LIVE:
        return Model(source, UNSETTLED, LIVE_ONLY, stated=True, live_only=True)
    own = _own_cutoffs(settings, home) if own_cutoffs is None else own_cutoffs
    record = source.folder / PLANTED_RECORD if source.folder else None
    if record and record.exists():
        known: KnownCutoff | None = KnownCutoff(read_json(record, PlantedRecord).cutoff, "planted", record.name)
    else:
        # A folder's name says nothing of what its weights were trained on, nor a function's of what it can look up.
        known = None if source.folder or source.call else _by_name(source.name, settings)
    listed = own.get(plain_name(source.id)) or own.get(plain_name(source.name))
    stated = bool(entry.cutoff or listed)
    redirected = False
    if entry.cutoff:
        cutoff, basis = entry.cutoff, "the study file"
    elif listed:
        cutoff, basis = listed, settings.cutoffs
    elif known and _applies_to(known, source.name, source):
        cutoff, basis, redirected = known.day, known.basis, known.redirected
    elif source.provider:
        cutoff, basis = UNSETTLED, "unknown until the probe shows who answers"
    elif source.predictions:
        cutoff, basis = UNSETTLED, "unknown unless its file has a cutoff column"
    else:
        raise ValueError(_CUTOFF_FOR_A_FUNCTION if source.call else f"no known cutoff. {_ADD_A_CUTOFF}")
    if stated and source.provider and is_moving(source.name):
        basis += f"; {_WEIGHTS_REPLACED}, so check it after each release"
    planted = entry.plant is not None or (known is not None and known.kind == "planted")
    model = Model(source, cutoff, basis, entry.plant, planted, stated=stated, redirected=redirected, own_cutoffs=own)
    return _with_release(model, known)


def settle_cutoff(model: Model, answered_as: str | None, settings: Settings) -> Model:
    """Return the model with the later of the cutoffs of the name asked and the name that answered."""
    asked = model.source.name
    if model.source.provider is None or model.live_only:
        return model
    name = answered_as or asked
    # An owner that only the answer names may have trained it further.
    if f"/{plain_name(asked)}".endswith(f"/{plain_name(name)}") and model.cutoff != UNSETTLED:
        return model
    known, trusted = _of_answering_name(model, name, settings)
    dates = [] if model.cutoff == UNSETTLED else [(model.cutoff, model.cutoff_basis)]
    if known:
        # Even a name that is not to be trusted may move a cutoff later.
        dates.append((known.day, f"answered as {name}, {known.basis}"))
    if not trusted and not model.stated and (is_moving(name) or is_moving(asked)):
        raise NoCutoff(
            f"{model.id}: it has no known cutoff, as {_WEIGHTS_REPLACED}. "
            f"Ask for a dated snapshot of it. {_ADD_A_CUTOFF}"
        )
    if not trusted and model.first_seen:
        dates.append((model.first_seen, _FIRST_SEEN))
    elif not trusted and not model.stated:
        who = "it" if name == asked else f"it answers as {printable(name)}, which"
        why = " here: a closed model's date holds only at its maker, or under its maker's prefix" if known else ""
        raise NoCutoff(f"{model.id}: {who} has no known cutoff{why}. {_ADD_A_CUTOFF}")
    cutoff, basis = max(dates, key=lambda dated: dated[0])
    return _with_release(replace(model, cutoff=cutoff, cutoff_basis=basis), known)


def _of_answering_name(model: Model, name: str, settings: Settings) -> tuple[KnownCutoff | None, bool]:
    """Return the cutoff of the name that answered, and whether it can be relied on."""
    if listed := model.own_cutoffs.get(plain_name(name)):
        return KnownCutoff(listed, "listed", settings.cutoffs), True
    asked = _by_name(model.source.name, settings)
    asked_is_trusted = asked is not None and _applies_to(asked, model.source.name, model.source)
    if known := _by_name(name, settings):
        # A gateway that was asked under the maker's prefix passes on the maker's own name.
        same_maker = asked_is_trusted and asked is not None and asked.closed and asked.maker == known.maker
        return known, same_maker or _applies_to(known, name, model.source)
    day = snapshot_day(name, of=model.source.name)
    if day and asked and asked_is_trusted and not model.stated:
        is_original = asked.released is not None and day <= asked.released
        return asked if is_original else KnownCutoff(day, "upper-bound", "the date in its name"), True
    return None, False


def resolve_models(path: Path, settings: Settings, discoveries: Sequence[Discovery]) -> dict[str, Model]:
    """Return the listed models and the admitted discoveries by id, or raise InputError with every problem."""
    models: dict[str, Model] = {}
    taken: set[str] = set()
    problems = []
    own = _own_cutoffs(settings, path.parent)
    for entry in settings.models:
        try:
            if entry.id.casefold() in taken:
                raise ValueError("duplicate id (letter case aside). Give it another id, and keep this as `name`.")
            taken.add(entry.id.casefold())
            models[entry.id] = resolve_model(entry, settings, path.parent, own)
        except ValueError as error:
            problems.append(f"model {entry.id!r}: {error}")
    for watch in settings.watch:
        try:
            resolve_source(ModelEntry(id="any", provider=watch.provider), settings, path.parent)
        except ValueError as error:
            problems.append(f"watch: {error}")
    if problems:
        raise InputError.listing(path, problems)

    in_use = {table.provider for table in settings.models} | {table.provider for table in settings.watch}
    for found in discoveries:
        joins = found.admitted and found.id.casefold() not in taken and found.provider in {*in_use, *settings.providers}
        if joins and (found.provider == LOCAL or not (unbounded(found.id) or is_moving(found.id))):
            models[found.id] = _resolve_discovery(found, settings, path.parent, own)
    return models


def _resolve_discovery(found: Discovery, settings: Settings, home: Path, own: Mapping[str, dt.date]) -> Model:
    entry = ModelEntry(id=found.id, provider=found.provider)
    source = resolve_source(entry, settings, home)
    known = None if source.folder else _by_name(found.id, settings)
    if plain_name(found.id) in own or (known and _applies_to(known, found.id, source)):
        model = resolve_model(entry, settings, home, own)
    else:
        model = Model(source, found.first_seen, _FIRST_SEEN, own_cutoffs=own)
    return replace(model, discovered=True, first_seen=found.first_seen)
