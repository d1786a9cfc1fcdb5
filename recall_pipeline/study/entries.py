"""The tables that say which models are studied, and how they are asked."""

import datetime as dt
from typing import Annotated, Final, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from recall_pipeline.study.providers import LOCAL, PYTHON, ExtraBody, Price
from recall_pipeline.study.python_code import module_and_function
from recall_pipeline.study.scales import Scale
from recall_pipeline.study.validators import Section, last_day, lowered, template_fields

DEFAULT_INSTRUCTION = (
    "Give the direction as 1 (up), -1 (down) or 0 (flat), and your confidence from 0 to 1. "
    "Reply with these two lines only:\nDirection: <1, -1 or 0>\nConfidence: <0 to 1>"
)
YES_NO_INSTRUCTION = (
    "Give the probability, from 0 to 1, that the answer is yes. Reply with this line only:\nProbability: <0 to 1>"
)
# As a cutoff: only the answers that were recorded before their deadlines are clean.
LIVE: Final = "live"
_HOSTED_KEYS = ("evidence", "max_tokens", "temperature", "extra_body", "price", "batch")
_LOCAL_KEYS = ("plant", "precision")
_PYTHON_KEYS = ("id", "provider", "call", "cutoff", "revision", "prompt_template", "scale")
_IMPORTED_KEYS = ("id", "name", "cutoff", "predictions")


def printable_id(model_id: str) -> str:
    if not model_id or model_id != model_id.strip() or not model_id.isprintable():
        raise ValueError("must be printable text, with no space at either end")
    return model_id


def _wraps_the_prompt(template: str) -> str:
    if set(template_fields(template)) != {"prompt"} or "{prompt}" not in template:
        raise ValueError("must hold {prompt} and no other field; write a brace of your own twice, as {{ or }}")
    return template


def _last_day_or_live(value: object) -> dt.date | str:
    return LIVE if lowered(value) == LIVE else last_day(value)


Cutoff = Annotated[dt.date | Literal["live"], BeforeValidator(_last_day_or_live)]
ProviderName = Annotated[str, BeforeValidator(lowered)]
Word = Annotated[str, AfterValidator(str.strip), Field(pattern=r"\S")]


class Plant(Section):
    base: str
    share: float = Field(default=0.45, gt=0, le=1)
    epochs: int = Field(default=28, ge=1)
    max_rows: int = Field(default=200, ge=1)
    seed: int = Field(default=0, ge=0)


class ModelEntry(Section):
    id: Annotated[str, AfterValidator(printable_id)]
    provider: ProviderName = LOCAL
    call: Annotated[str, AfterValidator(module_and_function)] | None = None
    cutoff: Cutoff | None = None
    name: str | None = None
    revision: str | None = None
    evidence: Literal["auto", "reply", "none"] = "auto"
    max_tokens: int | None = Field(default=None, ge=1)
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    system_prompt: Annotated[str, Field(pattern=r"\S")] | None = None
    prompt_template: Annotated[str, AfterValidator(_wraps_the_prompt)] | None = None
    scale: Scale | None = None
    temperature: float | None = Field(default=None, ge=0, le=2)
    extra_body: ExtraBody = Field(default_factory=dict)
    price: Price | None = None
    batch: bool | None = None
    predictions: Word | None = None
    plant: Plant | None = None

    @model_validator(mode="after")
    def _python_has_a_call(self) -> "ModelEntry":
        if self.provider != PYTHON:
            if self.call:
                raise ValueError('call is for Python models; add provider = "python"')
            return self
        if not self.call:
            raise ValueError('a Python model needs call = "package.module:function"')
        unused = ", ".join(key for key in self.model_dump(exclude_defaults=True) if key not in _PYTHON_KEYS)
        if unused:
            raise ValueError(f"a Python model is given only its prompt and as_of; remove {unused}")
        return self

    @model_validator(mode="after")
    def _fits_its_provider(self) -> "ModelEntry":
        given = self.model_dump(exclude_defaults=True)
        not_for_imported = ", ".join(key for key in given if key not in _IMPORTED_KEYS)
        hosted_only = ", ".join(key for key in given if key in _HOSTED_KEYS)
        local_only = ", ".join(key for key in given if key in _LOCAL_KEYS)
        if self.predictions and not_for_imported:
            raise ValueError(f"a model with predictions is never asked; remove {not_for_imported}")
        if self.provider == LOCAL and hosted_only:
            raise ValueError(f"these are for hosted models: {hosted_only}; remove them or set a provider")
        if self.provider != LOCAL and local_only:
            raise ValueError(f"these are for local models: {local_only}; remove them")
        if self.plant and self.cutoff == LIVE:
            raise ValueError("a planted model is taught the rows up to its cutoff; give that as a date")
        if self.plant and self.scale:
            raise ValueError("a planted model is taught the answer words, and no rating; remove scale")
        if self.plant and self.name:
            raise ValueError("a planted model is made from plant.base; remove name")
        return self


class Answers(Section):
    up: Word = "up"
    down: Word = "down"
    flat: Word = "flat"
    instruction: str = DEFAULT_INSTRUCTION

    @property
    def words(self) -> dict[int, str]:
        return {1: self.up, -1: self.down, 0: self.flat}

    def for_yes_no(self) -> "Answers":
        """Return a copy that asks for yes, no and a probability, except where the study sets its own wording."""
        usual = {"up": "yes", "down": "no", "instruction": YES_NO_INSTRUCTION}
        return Answers(**usual | self.model_dump(exclude_unset=True))

    @model_validator(mode="after")
    def _words_differ(self) -> "Answers":
        if len(set(self.words.values())) < 3:
            raise ValueError("up, down and flat must be three different words")
        return self


class Watch(Section):
    provider: ProviderName = LOCAL
    author: str | None = None
    patterns: list[str] = Field(default_factory=lambda: ["*"], min_length=1)
    max_parameters: int = Field(default=3_000_000_000, ge=1)

    @model_validator(mode="after")
    def _one_source(self) -> "Watch":
        if self.provider == PYTHON:
            raise ValueError("Python models can't be watched; list each under [[models]]")
        is_hosted = self.provider != LOCAL
        has_author = self.author is not None
        if is_hosted == has_author:
            raise ValueError("give either a hosted provider or a Hugging Face author")
        if self.author is None and "max_parameters" in self.model_dump(exclude_defaults=True):
            raise ValueError("max_parameters is for a Hugging Face author; remove it")
        return self

    @property
    def source(self) -> str:
        return f"author:{self.author}" if self.author else f"provider:{self.provider}"
