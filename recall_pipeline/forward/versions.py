"""Which model stood behind an id when it answered. Each version has a live record of its own."""

from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from recall_pipeline.backends.protocol import Abilities
from recall_pipeline.backends.registry import kind_of
from recall_pipeline.forward.kept_rows import QUESTION_KEY, KeptRows, worded_for_any_rows
from recall_pipeline.store import digest, to_json
from recall_pipeline.study.model_names import same_model, snapshot_day
from recall_pipeline.study.models import Model
from recall_pipeline.study.sources import Source

LEDGER_FIELDS = ["answered_as", "revision", "code", "wording"]


def may_see_the_present(model: Model) -> bool:
    """Return whether a model can know more than its prompt holds. A reply that cites the web shows that too."""
    kind = kind_of(model.source)
    return model.live_only or kind.runs_code or kind.is_imported


class ModelVersion(NamedTuple):
    """All but `alias` are fields of the ledger. `code` and `wording` are hashes, and a line of format 3 has neither.

    `code` covers only what a Python model's function can run, where its `revision` covers its whole files.
    `alias` is a gateway's own name for the model, which format 3 wrote in the place of `answered_as`.
    """

    answered_as: str
    revision: str
    code: str
    wording: str
    alias: str = ""

    @classmethod
    def of(cls, source: Source, abilities: Abilities | None, lines: pd.DataFrame) -> "ModelVersion":
        """Return the present version of the study's `source`.

        Without `abilities`, as when the model can't be reached, it is taken to answer as in the last of its `lines`.
        """
        wording = digest(source.wording())[:16]
        if source.code:
            return cls(source.call or "", source.code_revision, source.code.behaviour(source.revision), wording)
        answered_as, revision = source.name, ""
        if abilities:
            answered_as, revision = abilities.answered_as or source.name, abilities.revision or ""
        elif len(lines):
            answered_as, revision = lines[["answered_as", "revision"]].iloc[-1]
        if kind_of(source).is_remote:  # A server shows only a name, so only the user can tell its weights apart.
            alias = revision if abilities else source.name
            return cls(answered_as, source.revision or "", "", wording, alias)
        return cls(answered_as, revision, "", wording)

    def gave(self, lines: pd.DataFrame) -> pd.Series:
        """Return which of one id's lines of the ledger this version gave."""
        has_name = (lines["answered_as"] == self.alias) & (lines["wording"] == "")
        for name in lines["answered_as"].unique():
            is_named = lines["answered_as"] == name
            if same_model(name, self.answered_as) or snapshot_day(name, self.answered_as):
                has_name |= is_named
            elif day := snapshot_day(self.answered_as, name):  # The provider has begun to give its snapshot's date.
                has_name |= is_named & (lines["answered_at"] >= pd.Timestamp(day))
        revisions = {self.revision}
        if self.code:
            revisions.update(lines.loc[lines["code"] == self.code, "revision"].unique())
        return has_name & lines["revision"].isin(revisions) & lines["wording"].isin([self.wording, ""])

    def difference(self, present: "ModelVersion") -> str:
        """Return a few words on how this version differs from the present one."""
        if not same_model(self.answered_as, present.answered_as):
            return f"as {self.answered_as}"
        if self.revision == present.revision:
            return "earlier wording"
        return "earlier code" if self.revision.startswith("code-") else "an earlier revision"


def with_other_wordings(lines: pd.DataFrame, kept: KeptRows, source: Source) -> pd.DataFrame:
    """Return one id's lines, with a `wording` for those of format 3 that were provably not worded as `source` is.

    The proof is that another known wording gives the line's hash. Where none does, its prompt may have been restated.
    """
    if (lines["wording"] != "").all():
        return lines
    own = [to_json(each.wording()).decode() for each in worded_for_any_rows(source)]
    others = kept.lines[~kept.lines["wording"].isin([*own, ""])].drop_duplicates(QUESTION_KEY)
    found = lines[QUESTION_KEY].merge(others, how="left", on=QUESTION_KEY)["wording"].set_axis(lines.index)
    return lines.assign(wording=lines["wording"].mask((lines["wording"] == "") & found.notna(), found))


def by_version(lines: pd.DataFrame) -> Iterator[tuple[ModelVersion, pd.DataFrame]]:
    """Yield each version among one id's lines, with its own lines. The latest comes first."""
    while len(lines):
        version = ModelVersion(*lines[LEDGER_FIELDS].iloc[-1])
        is_own = version.gave(lines)
        yield version, lines[is_own]
        lines = lines[~is_own]
