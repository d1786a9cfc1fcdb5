"""Which rows a model answered before their deadlines, by its lines of the ledger or by the user's own times."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from recall_pipeline.backends.protocol import Abilities
from recall_pipeline.backends.registry import kind_of
from recall_pipeline.forward.live_record import LiveCounts
from recall_pipeline.rows.ids import positions_of
from recall_pipeline.store import digest
from recall_pipeline.study.model_names import same_model
from recall_pipeline.study.sources import Source

# What a live answer puts in the place of a row's record.
ANSWER = ["signal", "direction", "probability"]
_BET = ["date", "subject"]
QUESTION_KEY = [*_BET, "question"]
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


def _overdue(open_rows: pd.DataFrame, rows: pd.DataFrame) -> int:
    """Count the open rows that end no later than some resolved row. With no outcome date, their entry decides."""
    by_outcome = open_rows["outcome_date"] <= rows["outcome_date"].max()
    by_entry = open_rows["entry_time"] <= rows["entry_time"].max()
    return int(by_outcome.where(open_rows["outcome_date"].notna(), by_entry).sum())


def _after_entry(answers: pd.DataFrame, rows: pd.DataFrame) -> int:
    """Count the answers that are live only by a deadline of the user's, more than a day after their entry."""
    entries = rows["entry_time"].iloc[answers.index]
    return int((answers["answered_at"] > entries + pd.Timedelta(days=1)).sum())


def _is_among(these: pd.DataFrame, others: pd.DataFrame) -> np.ndarray:
    return (these.merge(others.drop_duplicates(), how="left", indicator=True)["_merge"] == "both").to_numpy()


def _is_replaced_blank(lines: pd.DataFrame) -> pd.Series:
    """Return which lines have no signal, and come before a timely signal for the same row."""
    is_timely_signal = lines["signal"].notna() & (lines["answered_at"] <= lines["deadline"])

    def is_followed(key: list[str]) -> pd.Series:
        return is_timely_signal[::-1].groupby([lines[name] for name in key], dropna=False).cummax()[::-1]

    # If its question is gone, only its id can say which row it was about.
    return lines["signal"].isna() & (is_followed(QUESTION_KEY) | (~lines["has_row"] & is_followed([*_BET, "row_id"])))


def _is_second_answer(lines: pd.DataFrame) -> pd.Series:
    """Return which lines follow one about the same row: with the same question, or with one that is since gone."""
    same_row = [lines[name] for name in [*_BET, "row_id"]]
    follows_a_gone_question = lines["has_row"] & (~lines["has_row"]).groupby(same_row, dropna=False).cummax()
    return lines.duplicated(QUESTION_KEY) | follows_a_gone_question


def _fates(lines: pd.DataFrame, present: pd.DataFrame) -> np.ndarray:
    """Return what became of each line: the first of these that holds, or else "stands"."""
    unanswered = present.loc[~_is_among(present[QUESTION_KEY], lines[QUESTION_KEY]), _BET]
    second_answers = _is_second_answer(lines)
    other_wordings = pd.concat([unanswered, lines.loc[second_answers & lines["has_row"], _BET]])
    has_other_wording = _is_among(lines[_BET], other_wordings)
    fates = {
        "repeated": second_answers,
        "late": ~(lines["answered_at"] <= lines["deadline"]),
        "other_model": ~lines["is_own"],
        "dropped": ~lines["has_row"] & ~has_other_wording,
        # The row's present deadline holds too. If that was moved to before the answer, the row has changed.
        "reworded": ~lines["has_row"] | ~(lines["answered_at"] <= lines["present_deadline"]),
    }
    return np.select(list(fates.values()), list(fates), "stands")


def from_ledger(
    lines: pd.DataFrame, source: Source, abilities: Abilities, rows: pd.DataFrame, open_rows: pd.DataFrame
) -> LiveAnswers:
    """Judge each of the ledger's lines with the model's id. They are given in their order."""
    present = _study_rows(rows, open_rows, lines["date"])
    present["question"] = pd.array(question_hashes(source, present), "str")
    deadlines = present.groupby(QUESTION_KEY, dropna=False, as_index=False).agg(present_deadline=("deadline", "min"))
    lines = lines.merge(deadlines, how="left", on=QUESTION_KEY, indicator="has_row")
    lines = lines.assign(has_row=lines["has_row"] == "both", is_own=is_from(lines, who_answers(source, abilities)))
    lines = lines[~_is_replaced_blank(lines)]
    fates = _fates(lines, present)

    answered = present.merge(
        lines.loc[fates == "stands", [*QUESTION_KEY, *ANSWER, "answered_at"]], on=QUESTION_KEY
    ).set_index("row")
    answers, still_open = answered.loc[~answered["is_open"], [*ANSWER, "answered_at"]], answered[answered["is_open"]]
    counts = LiveCounts(
        **{fate: int(number) for fate, number in pd.Series(fates[fates != "stands"]).value_counts().items()},
        open=len(still_open),
        overdue=_overdue(still_open, rows),
        after_entry=_after_entry(answers, rows),
    )
    return LiveAnswers(answers, counts)


def from_stated_times(
    imported: pd.DataFrame, rows: pd.DataFrame, open_rows: pd.DataFrame, except_on: pd.Series
) -> LiveAnswers:
    """Judge imported forecasts by their `answered_at`, except on the dates that the ledger speaks for."""
    present = pd.concat(
        [part[["row_id", "date", "entry_time", "outcome_date", "deadline"]] for part in (rows, open_rows)]
    )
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
