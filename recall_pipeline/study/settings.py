"""The study file's keys, with their defaults and limits."""

from typing import Annotated, Any, Literal

from pydantic import AliasPath, BeforeValidator, Field, field_validator, model_validator

from recall_pipeline.study.entries import Answers, ModelEntry, Watch
from recall_pipeline.study.layout import Layout
from recall_pipeline.study.providers import LOCAL, PRESETS, PYTHON, Provider, PythonLimits, with_preset
from recall_pipeline.study.validators import Section, lowered, template_fields

DEFAULT_RECALL_QUESTION = "In the {period} after {date}, {subject} went"


class Recall(Section):
    question: str = DEFAULT_RECALL_QUESTION
    max_rows: int = Field(default=200, ge=0)

    @field_validator("question")
    @classmethod
    def _known_fields(cls, question: str) -> str:
        fields = set(template_fields(question))
        if not {"subject", "date"} <= fields <= {"subject", "date", "period"}:
            raise ValueError("must hold {subject} and {date}, may hold {period}, and no other field")
        question.format(subject="", date="", period="")
        return question


class Masked(Section):
    """`aliases` holds each subject's other names."""

    aliases: dict[str, list[str]] = Field(default_factory=dict)


class Race(Section):
    """`finalists` is how many models are asked all their clean rows."""

    finalists: int = Field(default=5, ge=3)


class Settings(Layout):
    rows: str | None = None
    rank_by: Annotated[Literal["ic", "timing", "sharpe", "accuracy", "brier"], BeforeValidator(lowered)] = "ic"
    cost_bps: float = Field(default=0, ge=0, lt=10_000)
    trials: int = Field(default=1, ge=1, le=1_000_000)
    cutoffs: str = "documented"
    masked: Masked | None = None
    race: Race | None = None
    reference: str | None = None
    is_memorized: str | None = None
    oos_control: str | None = None
    seed: int = Field(default=0, ge=0, lt=2**32)
    min_valid: int = Field(default=50, ge=2)
    min_auc: float = Field(default=0.6, ge=0, le=1)
    min_clean_rows: int = Field(default=30, ge=1)
    min_clean_dates: int = Field(default=5, ge=1)
    answers: Answers = Answers()
    recall: Recall = Recall()
    models: list[ModelEntry] = Field(default_factory=list)
    providers: dict[str, Provider] = Field(default_factory=dict)
    # It is [providers.python] in the file, and has none of a server's keys.
    python: PythonLimits = Field(default=PythonLimits(), validation_alias=AliasPath("providers", PYTHON), exclude=True)
    watch: list[Watch] = Field(default_factory=list)
    max_new_per_day: int = Field(default=3, ge=1)
    automate: bool = False

    @field_validator("providers", mode="before")
    @classmethod
    def _over_presets(cls, tables: Any) -> Any:
        if not isinstance(tables, dict) or not all(isinstance(table, dict) for table in tables.values()):
            return tables
        for name, table in tables.items():
            if name.lower() == PYTHON and "base_url" in table:
                raise ValueError("'python' means your own functions; give this server's table another name")
            if name.lower() == PYTHON and name != PYTHON:
                raise ValueError("write [providers.python] in lower case")
        return {name.lower(): with_preset(name.lower(), table) for name, table in tables.items() if name != PYTHON}

    @model_validator(mode="after")
    def _complete(self) -> "Settings":
        if (self.is_memorized is None) != (self.oos_control is None):
            raise ValueError("is_memorized and oos_control come as a pair; give both or neither")
        if not self.models and not self.watch:
            raise ValueError("no model is listed; add a [[models]] table with an id")
        if LOCAL in self.providers:
            raise ValueError("'local' means models run in this process; give [providers.local] another name")
        return self

    def provider(self, name: str) -> Provider | None:
        """Return the settings of a hosted provider, or None for local and Python models."""
        if name in (LOCAL, PYTHON):
            return None
        if name in self.providers:
            return self.providers[name]
        if name in PRESETS:
            return Provider(**PRESETS[name])
        known = ", ".join([LOCAL, PYTHON, *dict.fromkeys([*PRESETS, *self.providers])])
        raise ValueError(f"unknown provider {name!r}. Use one of {known}, or add a [providers.{name}] table.")
