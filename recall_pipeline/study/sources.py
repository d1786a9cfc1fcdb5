"""Everything needed to ask a model, from its table in the study."""

import math
from pathlib import Path
from typing import Any

from pydantic import Field, PrivateAttr

from recall_pipeline.errors import InputError
from recall_pipeline.study.entries import DEFAULT_INSTRUCTION, YES_NO_INSTRUCTION, Answers, ModelEntry
from recall_pipeline.study.providers import (
    BATCH_PRESETS,
    LOCAL,
    Price,
    Provider,
    PythonLimits,
    may_take_batches,
    merged,
)
from recall_pipeline.study.python_code import PythonCode, find_code
from recall_pipeline.study.scales import Scale, scale_instruction
from recall_pipeline.study.settings import Settings
from recall_pipeline.study.validators import Section

_BY_THE_PROBE = "the probe chooses it; see evidence"
# Fields that every request sets itself, and what to do in their place.
_OWN_FIELDS = {
    "model": "set the model's name",
    "messages": "set the model's system_prompt or prompt_template",
    "prompt": "set the model's prompt_template",
    "temperature": "set the model's temperature",
    "max_tokens": "set the model's max_tokens",
    "max_completion_tokens": "set the model's max_tokens",
    "logprobs": _BY_THE_PROBE,
    "top_logprobs": _BY_THE_PROBE,
    "echo": _BY_THE_PROBE,
}
_IGNORED_BY_ANTHROPIC = ("reasoning_effort", "response_format", "service_tier")
_NO_PART_OF_IDENTITY = {"id", "folder", "predictions", "provider", "provider_name", "extra_body", "python_limits"}
# These are part of an identity only where they are set, so that a model without them keeps its stored table.
_OPTIONAL_IN_IDENTITY = ("scale", "call", "timezone")


class Source(Section):
    """Everything needed to ask a model, and no key."""

    id: str
    name: str
    folder: Path | None = None
    provider_name: str = LOCAL
    provider: Provider | None = None
    revision: str | None = None
    evidence: str = "auto"
    max_tokens: int | None = None
    precision: str = "auto"
    system_prompt: str | None = None
    prompt_template: str | None = None
    scale: Scale | None = None
    temperature: float | None = None
    extra_body: dict[str, Any] = Field(default_factory=dict)
    price: Price | None = None
    batch: bool = False
    predictions: Path | None = None
    answers: Answers = Answers()
    directions: tuple[int, ...] = (1, -1, 0)
    yes_no: bool = False
    call: str | None = None
    # The zone that a Python model's `as_of` is given in.
    timezone: str | None = None
    python_limits: PythonLimits = Field(default=PythonLimits(), exclude=True)
    # Private, so that no stored file can supply it: only the study that the user runs may name code.
    _code: PythonCode | None = PrivateAttr(default=None)

    @property
    def code(self) -> PythonCode | None:
        """A Python model's code. A source that was read back from an output folder has none."""
        return self._code

    @property
    def code_revision(self) -> str:
        return self.code.revision(self.revision) if self.code else ""

    @property
    def added_fields(self) -> dict[str, Any]:
        """The model's `extra_body` over its provider's."""
        return merged(self.provider.extra_body if self.provider else {}, self.extra_body)

    @property
    def ignored_fields(self) -> list[str]:
        """Those of `added_fields` that the provider accepts and makes no use of."""
        at_anthropic = self.provider is not None and self.provider.maker == "anthropic"
        return [name for name in _IGNORED_BY_ANTHROPIC if at_anthropic and name in self.added_fields]

    @property
    def service_tier(self) -> str | None:
        tier = self.added_fields.get("service_tier")
        return str(tier) if tier and "service_tier" not in self.ignored_fields else None

    @property
    def budget(self) -> tuple[float, float]:
        """The most calls and dollars that one run may spend at its provider."""
        if self.call:
            return self.python_limits.max_calls, math.inf
        if self.provider is None:
            return math.inf, math.inf
        return self.provider.max_calls, math.inf if self.provider.max_usd is None else self.provider.max_usd

    @property
    def instruction(self) -> str:
        """The text that follows a forecast's prompt: the study's own if it has one, or else one that fits the scale."""
        if self.scale and self.answers.instruction in (DEFAULT_INSTRUCTION, YES_NO_INSTRUCTION):
            return scale_instruction(self.scale, self.yes_no)
        return self.answers.instruction

    @property
    def direction_instruction(self) -> str:
        """The text that asks for a direction. Where there is a scale, the study's own text asks for a rating."""
        if self.scale:
            return YES_NO_INSTRUCTION if self.yes_no else DEFAULT_INSTRUCTION
        return self.answers.instruction

    def wording(self) -> list[Any]:
        """Return all that words a forecast besides its row's prompt. Ledgers keep its hash, so it may never change."""
        asked_by: str | list[str] = self.instruction
        if self.provider_name == LOCAL:  # It is sent no instruction, and is offered the answer words or its scale.
            asked_by = [] if self.scale else [self.answers.up, self.answers.down, self.answers.flat]
        return [self.prompt_template, self.system_prompt, asked_by, self.scale]

    def for_rows(self, has_flat: bool, yes_no: bool) -> "Source":
        # Offering "flat" where no row is flat could only make a local model wrong.
        directions = (1, -1, 0) if has_flat else (1, -1)
        answers = self.answers.for_yes_no() if yes_no else self.answers
        return self.model_copy(update={"directions": directions, "yes_no": yes_no, "answers": answers})

    def with_file_name_only(self) -> "Source":
        """Return a copy that names its file of answers without the folder, so that what is stored can move."""
        if self.predictions is None:
            return self
        return self.model_copy(update={"predictions": Path(self.predictions.name)})

    def identity(self) -> list[Any]:
        """Return all that shapes the replies, their parsing or their cost, but no weights or file of answers."""
        # `batch` only says how the next replies are bought: each stored one knows its own price.
        left_out = _NO_PART_OF_IDENTITY | {"batch"}
        left_out |= {key for key in _OPTIONAL_IN_IDENTITY if getattr(self, key) is None}
        if self.folder:
            left_out.add("name")
        settings = self.model_dump(mode="json", exclude=left_out)
        if self.code:
            settings["code"] = self.code.fingerprint
        return [settings, self.provider.base_url if self.provider else None, self.added_fields]


def resolve_source(entry: ModelEntry, settings: Settings, home: Path) -> Source:
    """Return the source of a [[models]] table. Its paths are relative to `home`."""
    name = entry.plant.base if entry.plant else entry.name or entry.id
    folder = home / Path(name).expanduser() if name.startswith("~/") else home / name
    is_local = entry.provider == LOCAL and not entry.predictions
    provider = settings.provider(entry.provider)
    if provider:
        _require_no_ignored_field(entry, provider)
        provider.find_key_code(home)
    batch = entry.batch
    if batch is None:
        batch = provider is not None and bool(provider.batch)
    if batch and provider and not may_take_batches(entry.provider, provider):
        raise InputError(
            f"batch = true needs the Batch API of {' or '.join(BATCH_PRESETS)}, which {entry.provider} doesn't have. "
            "Remove it."
        )
    source = Source(
        **entry.model_dump(exclude={"provider", "cutoff", "name", "plant", "predictions", "price", "batch"}),
        predictions=home / entry.predictions.replace("\\", "/") if entry.predictions else None,
        name=name,
        folder=folder.resolve() if is_local and (folder.is_dir() or name.startswith((".", "/", "~"))) else None,
        provider_name=entry.provider,
        provider=provider,
        price=entry.price or (provider.price if provider else None),
        batch=batch,
        answers=settings.answers,
        timezone=settings.timezone if entry.call else None,
        python_limits=settings.python,
    )
    if entry.call:
        source._code = find_code(entry.call, home)
    return source


def _require_no_ignored_field(entry: ModelEntry, provider: Provider) -> None:
    # A model may overrule its provider's value, which then stays in the keys of its stored replies.
    overruled = {key for key in ("temperature", "max_tokens") if getattr(entry, key) is not None}
    for key, remedy in _OWN_FIELDS.items():
        if key in entry.extra_body or (key in provider.extra_body and key not in overruled):
            raise ValueError(f"extra_body.{key} would be ignored. Remove it: {remedy}.")
    if merged(provider.extra_body, entry.extra_body).get("stream"):
        raise ValueError("extra_body.stream asks for replies that can't be read. Remove it.")
