"""What is stored beside a table of answers about the model that gave them."""

import datetime as dt
from dataclasses import dataclass, field
from pathlib import Path

from recall_pipeline.asking.race_place import RacePlace
from recall_pipeline.backends.protocol import Abilities
from recall_pipeline.study.sources import Source

ANSWER_METADATA = "respondent.json"


@dataclass(frozen=True)
class Planting:
    """A planted model's folder and the rows that it was taught. `folder` is relative to the cache, which can move."""

    folder: str | None = None
    row_ids: list[str] = field(default_factory=list)

    def applied_to(self, source: Source, cache: Path = Path()) -> Source:
        return source.model_copy(update={"folder": cache / self.folder, "revision": None}) if self.folder else source


@dataclass(frozen=True)
class AnswerMetadata:
    """The contents of respondent.json.

    `reading` is a hash of all that decides how replies are parsed. A model that waits for clean rows isn't `scored`.
    `released` is given where the cutoff is only its maker's word. `race` is its place in a race. With `live_only`, the
    study says that only its live answers are clean, and `cutoff` is the last day of the rows.
    """

    source: Source
    abilities: Abilities
    cutoff: dt.date
    cutoff_basis: str
    scored: bool
    reading: str
    released: dt.date | None = None
    race: RacePlace | None = None
    live_only: bool = False


@dataclass(frozen=True)
class Reference:
    """The reference model as it was scored, or why it could not be. A study may have none."""

    source: Source | None = None
    abilities: Abilities | None = None
    problem: str | None = None
    reading: str = ""

    def why_not_for(self, model_id: str, evidence: str) -> str | None:
        """Return None if the model gets a `ref_delta`, and else why not, or '' where that needs no saying."""
        if not self.source or self.source.id == model_id or evidence == "none":
            return ""
        if not self.abilities:
            return f"the reference failed ({self.problem})"
        if self.abilities.evidence != evidence:
            return f"the reference gives {self.abilities.evidence} evidence, and this model {evidence}"
        return None
