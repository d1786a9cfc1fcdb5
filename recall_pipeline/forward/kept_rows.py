"""ledger/questions.parquet: each exact question that was put to a model, and its row's outcome once that is known.

The study's file of rows is written afresh each morning, and may restate or forget what it once held. This file doesn't.
It has a line for each question, and the lines of one row share a `row_key`. A row that was due and that no model was
asked has a line with a blank `question`.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from recall_pipeline.errors import InputError
from recall_pipeline.forward.ledger import Ledger
from recall_pipeline.forward.matching import ROW_FIELDS, TIMES, StudyRows, positions_in, restored_ids
from recall_pipeline.rows.columns import OUTCOME_COLUMNS, ROW_COLUMNS
from recall_pipeline.rows.ids import positions_of
from recall_pipeline.rows.inputs import Inputs
from recall_pipeline.store import Store, digest, to_json, write_parquet
from recall_pipeline.study.sources import Source

# What ties a line of the ledger to a line here.
QUESTION_KEY = ["date", "subject", "question"]
_COLUMNS = {
    **dict.fromkeys(["row_key", "question", "wording", "row_id", "subject", "subject_id", "prompt", "timezone"], "str"),
    **TIMES,
    **dict.fromkeys(["usual_days", *OUTCOME_COLUMNS], "float"),
    "yes_no": "bool",
}
# Rows that are due up to this long after the ledger's last answer belong to the forward test, asked or not.
_STILL_RUNNING = pd.Timedelta(days=35)
_RECENT_DATES = 10


def question_hashes(source: Source, rows: pd.DataFrame) -> pd.Series:
    """Return the hash of each row's exact question: the model's wording, the prompt and the time of entry."""
    wording, entries = digest(source.wording()), rows["entry_time"].to_numpy("M8[s]").astype(str).tolist()
    prompts = rows["prompt"].tolist()
    if "" in prompts:  # Imported answers may have no prompt, and then only their order tells them apart.
        numbers = rows.groupby(["entry_time", "subject", "prompt"], dropna=False).cumcount().tolist()
        prompts = [prompt or number for prompt, number in zip(prompts, numbers, strict=True)]
    hashes = [digest(wording, entry, prompt) for entry, prompt in zip(entries, prompts, strict=True)]
    return pd.Series(hashes, rows.index, "str")


def worded_for_any_rows(source: Source) -> list[Source]:
    """Return the source as it would be fitted to each kind of rows."""
    return [source.for_rows(has_flat, yes_no) for has_flat in (False, True) for yes_no in (False, True)]


def positions_by_key(row_keys: pd.Series, positions: pd.Series) -> pd.Series:
    """Return the position that `positions` gives each of these row keys, or -1 for a key that it lacks."""
    found = positions_of(row_keys, positions.index.to_series())
    return pd.Series(np.append(positions.to_numpy(int), -1)[found], row_keys.index)


def _is_among(these: pd.DataFrame, others: pd.DataFrame, key: list[str]) -> np.ndarray:
    both = these[key].merge(others[key].drop_duplicates(), how="left", indicator=True)
    return (both["_merge"] == "both").to_numpy()


def _path(store: Store) -> Path:
    return store.ledger.with_name("questions.parquet")


def _read(store: Store, dates: pd.Series | None = None) -> pd.DataFrame:
    """Return the stored lines, or only those on these dates."""
    path = _path(store)
    if not path.exists():
        return pd.DataFrame(columns=list(_COLUMNS)).astype(_COLUMNS)
    since = None if dates is None or dates.hasnans or dates.empty else [("date", ">=", dates.min())]
    try:
        return pd.read_parquet(path, columns=list(_COLUMNS), filters=since).astype(_COLUMNS)
    except (pa.ArrowException, OSError):
        raise InputError(
            f"{path} is damaged. Restore it from a copy. Or delete it, and lose the outcomes of the rows that the "
            "study no longer has."
        ) from None


@dataclass(frozen=True)
class KeptRows:
    """The kept `lines`, beside the study's present rows. `positions` has each row key's place among those, or -1."""

    study: StudyRows
    lines: pd.DataFrame
    positions: pd.Series

    @classmethod
    def of(cls, study: StudyRows, lines: pd.DataFrame) -> "KeptRows":
        return cls(study, lines, positions_in(study, lines.drop_duplicates("row_key", keep="last").pipe(_by_key)))

    @cached_property
    def rows(self) -> pd.DataFrame:
        """One line for each row, by its key and in the order of `positions`."""
        return _by_key(self.lines.drop_duplicates("row_key", keep="last")).loc[self.positions.index]

    @cached_property
    def row_of_question(self) -> pd.DataFrame:
        """Each distinct question, with the key and the time zone of each row that it was put about."""
        return self.lines[[*QUESTION_KEY, "row_key", "timezone"]].drop_duplicates([*QUESTION_KEY, "row_key"])

    def keys_of(self, rows: pd.DataFrame) -> pd.Series:
        """Return the key of each of these rows of the study, or NaN if it is not kept."""
        matched = self.positions[self.positions >= 0]
        return pd.Series(matched.index, matched.to_numpy(), "str").reindex(rows.index)

    def with_questions(self, rows: pd.DataFrame) -> "KeptRows":
        """Return these with a line for each of the study's `rows`, which have a `question` and its `wording`."""
        keys = self.keys_of(rows)
        is_new = keys.isna()
        fields = zip(rows.index[is_new], rows.loc[is_new, "entry_time"], rows.loc[is_new, "prompt"], strict=True)
        new_keys = [digest(position, str(entry), prompt, len(self.lines))[:12] for position, entry, prompt in fields]
        keys[is_new] = new_keys
        added = rows.assign(row_key=keys, timezone=self.study.timezone, usual_days=self.study.usual_days)
        added = added[~_is_among(added, self.lines, ["row_key", *QUESTION_KEY])]
        if added.empty:
            return self
        lines = pd.concat([self.lines, added[list(_COLUMNS)].astype(_COLUMNS)], ignore_index=True)
        positions = pd.concat([self.positions, pd.Series(rows.index[is_new], new_keys)])
        return KeptRows(self.study, lines, positions)

    def with_outcomes(self) -> "KeptRows":
        """Return these with the outcome of each row that the study has resolved. A corrected outcome is taken over."""
        positions = positions_by_key(self.lines["row_key"], self.positions)
        is_resolved = positions.between(0, self.study.resolved - 1)
        now = self.study.table.loc[positions[is_resolved]].set_axis(self.lines.index[is_resolved])
        lines = self.lines.copy()
        for name in [*OUTCOME_COLUMNS, "outcome_date", "yes_no", "subject_id"]:
            # A download with no opens or no ids takes none away.
            known = now[name][now[name].notna() & (now[name] != "")]
            lines.loc[known.index, name] = known
        lines.loc[now.index, "exit_time"] = lines["entry_time"][is_resolved] + (now["exit_time"] - now["entry_time"])
        return replace(self, lines=lines)

    def with_answered(self, answers: pd.DataFrame, sources: Iterable[Source]) -> "KeptRows":
        """Return these with the rows of the ledger's `answers` that have no line here, where the study has them.

        A ledger of format 3 kept no questions. Its rows are found by the hash of a question that one of `sources`
        would put, with or without its own wording, or else as the only market row of their subject and date.
        """
        lacking = answers.loc[~_is_among(answers, self.lines, QUESTION_KEY), QUESTION_KEY].drop_duplicates()
        rows = self.study.table[self.study.table["date"].isin(lacking["date"].unique())]
        if rows.empty:
            return self
        kept = self
        plain = {"system_prompt": None, "prompt_template": None}
        known = [each for source in sources for each in (source, source.model_copy(update=plain))]
        wordings = [each for source in known for each in worded_for_any_rows(source)]
        for wording, source in {to_json(each.wording()).decode(): each for each in wordings}.items():
            asked = rows.assign(question=question_hashes(source, rows), wording=wording)
            kept = kept.with_questions(asked[_is_among(asked, lacking, QUESTION_KEY)])
        if not self.study.is_market:
            return kept
        lacking = lacking[~_is_among(lacking, kept.lines, QUESTION_KEY)]
        only = rows.drop_duplicates(["date", "subject"], keep=False).reset_index().merge(lacking).set_index("index")
        for _, one_each in only.groupby(only.groupby(level=0).cumcount().to_numpy()):
            kept = kept.with_questions(one_each.assign(wording=""))
        return kept

    def with_unasked(self, times: pd.Series) -> "KeptRows":
        """Return these with the resolved market rows that fell due while answers were recorded at these `times`."""
        if times.empty or not self.study.is_market:
            return self
        rows = self.study.resolved_rows
        rows = rows[rows["deadline"].between(times.min(), times.max() + _STILL_RUNNING)]
        return self.with_questions(rows[self.keys_of(rows).isna()].assign(question="", wording=""))


def _by_key(lines: pd.DataFrame) -> pd.DataFrame:
    return lines.set_axis(lines["row_key"].to_numpy())


def update_kept_rows(ledger: Ledger, study: StudyRows, sources: Iterable[Source]) -> KeptRows:
    """Store the outcomes that the study now has for the ledger's answers, and return all that is kept."""
    store, answers = ledger.store, ledger.columns([*QUESTION_KEY, "answered_at"])
    with store.lock("kept rows"):
        before = _read(store)
        kept = KeptRows.of(study, before).with_answered(answers, sources).with_unasked(answers["answered_at"])
        kept = kept.with_outcomes()
        if not kept.lines.equals(before):
            write_parquet(_path(store), kept.lines)
    return kept


def keep_questions(store: Store, study: StudyRows, source: Source) -> KeptRows:
    """Store the questions that this source puts about the open rows. Return what is kept from their dates on."""
    rows = study.open_rows
    rows = rows.assign(question=question_hashes(source, rows), wording=to_json(source.wording()).decode())
    with store.lock("kept rows"):
        before = KeptRows.of(study, _read(store, rows["date"]))
        kept = before.with_questions(rows)
        if kept is not before:
            added = kept.lines.iloc[len(before.lines) :]
            write_parquet(_path(store), pd.concat([_read(store), added], ignore_index=True))
    return kept


def last_asked_rows(ledger: Ledger, now: pd.Timestamp) -> pd.DataFrame | None:
    """Return the kept rows of the last books that are past, and had an answer in time. Without any, return None."""
    lines = ledger.columns(["date", "question", "answered_at", "deadline"])
    lines = lines[(lines["answered_at"] <= lines["deadline"]) & (lines["deadline"] < now)]
    if lines.empty:
        return None
    kept = _read(ledger.store, lines["date"].drop_duplicates().nlargest(_RECENT_DATES))
    entries = kept.loc[kept["question"].isin(lines["question"]), "entry_time"]
    return kept[kept["entry_time"].isin(entries.unique())].drop_duplicates("row_key", keep="last")


def with_kept_outcomes(inputs: Inputs, kept: KeptRows) -> Inputs:
    """Return the inputs with each kept outcome that the study's files no longer have.

    A row that is gone comes back with no prompt, so that no model is asked it again.
    """
    study, rows = kept.study, kept.rows
    rows = rows[rows["target_direction"].notna() & ((rows["yes_no"] == study.yes_no) | (study.resolved == 0))]
    positions = kept.positions[rows.index]
    gone, blanked = rows[positions < 0], rows[positions >= study.resolved]
    if gone.empty and blanked.empty:
        return inputs
    reopened = inputs.open_rows.iloc[positions[blanked.index] - study.resolved]
    outcomes = {name: blanked[name].to_numpy() for name in [*OUTCOME_COLUMNS, "outcome_date", "exit_time", "yes_no"]}
    horizon = pd.concat([inputs.rows["horizon"], inputs.open_rows["horizon"]]).max()
    blanks = {name: blank for name, blank in ROW_COLUMNS.items() if name not in ROW_FIELDS + OUTCOME_COLUMNS}
    gone = gone.assign(**blanks).assign(row_id=restored_ids(gone), prompt="", earliest=gone["date"], horizon=horizon)
    added = [part[inputs.rows.columns].astype(inputs.rows.dtypes) for part in (reopened.assign(**outcomes), gone)]
    all_rows = pd.concat([inputs.rows, *added], ignore_index=True)
    exposures = inputs.exposures.reindex(all_rows.index)
    groups = exposures.select_dtypes(exclude="number").columns
    note = (
        f"Outcomes of the forward test that the study's rows no longer have are taken from ledger/questions.parquet: "
        f"{len(all_rows) - len(inputs.rows):,}. Only live answers are scored on a row that is gone."
    )
    return replace(
        inputs,
        rows=all_rows,
        open_rows=inputs.open_rows.drop(reopened.index),
        exposures=exposures.assign(**{name: exposures[name].astype("str").fillna("") for name in groups}),
        advice=[*inputs.advice, note],
    )
