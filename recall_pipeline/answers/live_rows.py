"""Which rows a model answered before their deadlines, by its lines of the ledger or by the user's own times."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from recall_pipeline.backends.protocol import Abilities
from recall_pipeline.backends.registry import kind_of
from recall_pipeline.ranking.live_record import LiveCounts
from recall_pipeline.rows.ids import positions_of
from recall_pipeline.store import digest
from recall_pipeline.study.model_names import same_model
from recall_pipeline.study.sources import Source

# What a live answer puts in the place of a row's record.
ANSWER = ["signal", "direction", "probability"]
_BET = ["date", "subject"]
_ROW_COLUMNS = ["row_id", *_BET, "entry_time", "outcome_date", "deadline", "prompt"]


@dataclass(frozen=True)
class LiveAnswers:
    """`answers` has the columns of ANSWER and `answered_at`, and its index holds the positions of the live rows."""

    answers: pd.DataFrame
    counts: LiveCounts

    def mask(self, size: int) -> np.ndarray:
        is_live = np.zeros(size, bool)
        is_live[self.answers.index] = True
        return is_live

    def applied_to(self, records: pd.DataFrame) -> pd.DataFrame:
        """Return a model's records with its live answers. A reply that was bought again later doesn't count."""
        is_live = self.mask(len(records))
        recorded = self.answers.reindex(records.index)
        return records.assign(
            **{name: records[name].mask(is_live, recorded[name]) for name in ANSWER if name in records},
            asked=records["asked"] | is_live,
            live=is_live,
            answered_at=recorded["answered_at"],
        )


def joined(parts: list[LiveAnswers]) -> LiveAnswers:
    """Return one model's live answers from several sources, which share no row."""
    return LiveAnswers(pd.concat([part.answers for part in parts]), sum((part.counts for part in parts), LiveCounts()))


def who_answers(source: Source, abilities: Abilities) -> dict[str, str]:
    """Return the ledger's fields that say which model stands behind an id."""
    # A server shows only a name, so the user's `revision` is all that can tell its weights apart.
    revision = source.revision if kind_of(source).is_remote else abilities.revision
    return {"answered_as": abilities.answered_as or source.name, "revision": revision or ""}


def question_hashes(source: Source, rows: pd.DataFrame) -> list[str]:
    """Return the hash of each row's exact question: the model's wording, the prompt and the time of entry."""
    wording, entries = digest(source.wording()), rows["entry_time"].to_numpy("M8[s]").astype(str).tolist()
    prompts = rows["prompt"].tolist()
    if "" in prompts:  # Imported answers may have no prompt, and then only their order tells them apart.
        numbers = rows.groupby(["entry_time", "subject", "prompt"], dropna=False).cumcount().tolist()
        prompts = [prompt or number for prompt, number in zip(prompts, numbers, strict=True)]
    return [digest(wording, entry, prompt) for entry, prompt in zip(entries, prompts, strict=True)]


def is_from(lines: pd.DataFrame, who: dict[str, str]) -> pd.Series:
    """Return which lines of the ledger this model gave."""
    names = [name for name in lines["answered_as"].unique() if same_model(name, who["answered_as"])]
    return lines["answered_as"].isin(names) & (lines["revision"] == who["revision"])


def _study_rows(rows: pd.DataFrame, open_rows: pd.DataFrame, dates: pd.Series) -> pd.DataFrame:
    """Return the resolved and the open rows on these dates. `row` numbers them, the resolved ones first."""
    parts = [
        part.loc[part["date"].isin(dates), _ROW_COLUMNS].assign(is_open=is_open)
        for part, is_open in ((rows, False), (open_rows.set_axis(len(rows) + np.arange(len(open_rows))), True))
    ]
    return pd.concat(parts).rename_axis("row").reset_index()


def _reworded(unmatched: pd.DataFrame, matched: pd.DataFrame, present: pd.DataFrame) -> pd.DataFrame:
    """Return the lines whose row is still there with another question, each with that `row`.

    It is the row with the line's date and subject, and where there are several, with its id too.
    """
    has_siblings = present.duplicated(_BET, keep=False)
    found = pd.concat(
        [
            unmatched.merge(present.loc[~has_siblings, [*_BET, "row"]], on=_BET),
            unmatched.merge(present.loc[has_siblings, [*_BET, "row_id", "row"]], on=[*_BET, "row_id"]),
        ]
    )
    # A row that was answered at the same time under its present question is another row.
    both = ["row", "answered_at"]
    return found[~pd.MultiIndex.from_frame(found[both]).isin(pd.MultiIndex.from_frame(matched[both]))]


def _overdue(open_rows: pd.DataFrame, rows: pd.DataFrame) -> int:
    """Count the open rows that should have been resolved no later than some row that is."""
    due, resolved = (part["outcome_date"].fillna(part["date"]) for part in (open_rows, rows))
    return int((due <= resolved.max()).sum())


def _after_entry(answers: pd.DataFrame, rows: pd.DataFrame) -> int:
    """Count the answers that are live only by a deadline of the user's, more than a day after their entry."""
    entries = rows["entry_time"].iloc[answers.index]
    return int((answers["answered_at"] > entries + pd.Timedelta(days=1)).sum())


def from_ledger(
    lines: pd.DataFrame, source: Source, abilities: Abilities, rows: pd.DataFrame, open_rows: pd.DataFrame
) -> LiveAnswers:
    """Judge each row by the model's first line about it. `lines` are those with the model's id, in order."""
    lines = lines.assign(line=np.arange(len(lines)), is_own=is_from(lines, who_answers(source, abilities)))
    present = _study_rows(rows, open_rows, lines["date"])
    present["question"] = pd.array(question_hashes(source, present), "str")
    matched = lines.merge(present[[*_BET, "question", "row"]], on=[*_BET, "question"])
    unmatched = lines[~lines["line"].isin(matched["line"])]
    reworded = _reworded(unmatched, matched, present)
    dropped = unmatched[~unmatched["line"].isin(reworded["line"])].drop_duplicates([*_BET, "question"])

    first = pd.concat([matched.assign(is_reworded=False), reworded.assign(is_reworded=True)])
    first = first.sort_values("line").drop_duplicates("row").set_index("row").sort_index()
    its_rows = present.set_index("row").loc[first.index]
    # Both deadlines hold, so that moving one later afterwards makes nothing live.
    in_time = (first["answered_at"] <= first["deadline"]) & (first["answered_at"] <= its_rows["deadline"])
    stands = in_time & first["is_own"] & ~first["is_reworded"]
    dropped_in_time = dropped["answered_at"] <= dropped["deadline"]
    answers = first.loc[stands & ~its_rows["is_open"], [*ANSWER, "answered_at"]]
    counts = LiveCounts(
        open=int((stands & its_rows["is_open"]).sum()),
        overdue=_overdue(its_rows[stands & its_rows["is_open"]], rows),
        dropped=int(dropped_in_time.sum()),
        late=int((~in_time).sum() + (~dropped_in_time).sum()),
        reworded=int((in_time & first["is_own"] & first["is_reworded"]).sum()),
        other_model=int((in_time & ~first["is_own"]).sum()),
        after_entry=_after_entry(answers, rows),
    )
    return LiveAnswers(answers, counts)


def from_stated_times(
    imported: pd.DataFrame, rows: pd.DataFrame, open_rows: pd.DataFrame, except_on: pd.Series
) -> LiveAnswers:
    """Judge imported forecasts by their `answered_at`, except on the dates that the ledger speaks for."""
    present = pd.concat([part[["row_id", "date", "outcome_date", "deadline"]] for part in (rows, open_rows)])
    lines = imported.set_axis(positions_of(imported["row_id"], present["row_id"])).sort_index()
    lines = lines[~present["date"].isin(except_on).to_numpy()[lines.index]]
    lines = lines.assign(direction=np.sign(lines["signal"]))
    in_time = lines["answered_at"].to_numpy() <= present["deadline"].to_numpy()[lines.index]
    is_open = lines.index >= len(rows)
    answers = lines.loc[in_time & ~is_open, [*ANSWER, "answered_at"]]
    counts = LiveCounts(
        open=int((in_time & is_open).sum()),
        overdue=_overdue(present.iloc[lines.index[in_time & is_open]], rows),
        late=int((~in_time).sum()),
        after_entry=_after_entry(answers, rows),
        stated=len(answers),
    )
    return LiveAnswers(answers, counts)
