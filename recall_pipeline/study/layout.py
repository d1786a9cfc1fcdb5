"""The keys that say how a file of rows is read."""

from typing import Annotated, Any, Literal
from zoneinfo import available_timezones

from pydantic import AfterValidator, BeforeValidator, Field, create_model, field_validator, model_validator

from recall_pipeline.study.validators import Section, lowered, template_fields, text_encoding

DateOrder = Literal["dmy", "mdy", "ymd"]

# The roles that only a file of answers has, and those of a file of rows that can't be turned off.
ANSWER_ROLES = ("signal", "probability", "model", "arm", "cutoff", "answered_at")
_ALWAYS_SOUGHT = ("prompt", "target_direction", "date", "text")
# `return` is a keyword, so no class body can declare it.
_RETURN: dict[str, Any] = {"return": (str | None, None)}
_WithReturn: Any = create_model("_WithReturn", __base__=Section, **_RETURN)


class Columns(_WithReturn):
    prompt: str | None = None
    target_direction: str | None = None
    tradable_return: str | None = None
    date: str | None = None
    id: str | None = None
    subject: str | None = None
    subject_id: str | None = None
    outcome_date: str | None = None
    text: str | None = None
    masked_prompt: str | None = None
    signal: str | None = None
    probability: str | None = None
    model: str | None = None
    arm: str | None = None
    cutoff: str | None = None
    deadline: str | None = None
    answered_at: str | None = None

    def names(self, role: str, usual: list[str]) -> list[str]:
        """Return the names that a role's column may have: the one that the study gives, or else the usual ones.

        For an optional role, an empty name as in `return = ""` means that the file has no such column.
        """
        mapped = getattr(self, role, None)
        if mapped == "" and role not in _ALWAYS_SOUGHT:
            return []
        return [mapped] if mapped else usual


def _known_zone(name: str) -> str:
    """Return a time zone's name as the IANA database spells it."""
    wanted = name.strip().replace(" ", "_").casefold()
    if wanted == "utc":
        return "UTC"
    for zone in available_timezones():
        if zone.casefold() == wanted:
            return zone
    raise ValueError("must name a time zone, such as America/New_York, Europe/London or UTC")


ColumnName = Annotated[str, AfterValidator(str.strip), Field(pattern=r"\S")]


class Layout(Section):
    """How a file of rows is read."""

    columns: Columns = Columns()
    prompt_template: str | None = None
    date_order: Annotated[DateOrder, BeforeValidator(lowered)] | None = None
    sheet: str | None = None
    encoding: Annotated[str, AfterValidator(text_encoding)] | None = None
    decimal: Literal[".", ","] | None = None
    zero_means: Annotated[Literal["down", "flat", "no"], BeforeValidator(lowered)] | None = None
    return_unit: Annotated[Literal["fraction", "percent", "bps"], BeforeValidator(lowered)] | None = None
    horizon: int | None = Field(default=None, ge=1, le=10_000)
    neutral: float | None = Field(default=None, allow_inf_nan=False)
    timezone: Annotated[str, AfterValidator(_known_zone)] = "UTC"
    factors: list[ColumnName] = Field(default_factory=list)
    groups: ColumnName | None = None

    @property
    def exposure_names(self) -> list[str]:
        """The columns that a signal is controlled for: the factors, and then the groups."""
        return [*self.factors, self.groups] if self.groups else list(self.factors)

    @model_validator(mode="after")
    def _names_each_exposure_once(self) -> "Layout":
        names = [name.casefold() for name in self.exposure_names]
        for name in self.exposure_names:
            if names.count(name.casefold()) > 1:
                raise ValueError(f"`factors` and `groups` name {name!r} twice; name each column once")
        return self

    @field_validator("prompt_template")
    @classmethod
    def _names_columns(cls, template: str) -> str:
        fields = template_fields(template)
        if not fields or not all(fields):
            raise ValueError("must name columns in braces, such as '{headline} The stock went'")
        return template
