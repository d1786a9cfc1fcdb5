"""Which rows a model answered before their deadlines, by its lines of the ledger or by the user's own times."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from recall_pipeline.forward.kept_rows import QUESTION_KEY, KeptRows, positions_by_key
from recall_pipeline.forward.matching import StudyRows, has_only_a_day
from recall_pipeline.forward.scored_returns import next_rows, precedes_own_return
from recall_pipeline.rows.ids import positions_of
from recall_pipeline.tables.zones import utc_offsets

# What a live answer puts in the place of a row's record.
ANSWER = ["signal", "direction", "probability"]
# What is judged of each answer. `position` is its row's, or -1 if that is unknown.
_JUDGED = ["position", *ANSWER, "answered_at", "sees_present", "is_timely", "is_second", "is_stated"]


@dataclass(frozen=True)
class LiveCounts:
    """What became of a model's recorded answers that are not scored as live.

    `open` ones still lack an outcome, and `overdue` are those of them that end no later than some resolved row.
    `dropped` ones lost their row before it had an outcome. `repeated` ones follow another answer to their row.
    `no_next_return` ones have no return that starts after them. The last three count among the live answers: `stated`
    ones have only the user's word for their time, `after_entry` ones came over a day after their row's entry, and
    `on_next_return` ones are scored on their subject's next row.
    """

    open: int = 0
    overdue: int = 0
    dropped: int = 0
    late: int = 0
    repeated: int = 0
    no_next_return: int = 0
    stated: int = 0
    after_entry: int = 0
    on_next_return: int = 0

    @property
    def missing(self) -> int:
        """The answers that came in time, and should have had an outcome by now."""
        return self.overdue + self.dropped


@dataclass(frozen=True)
class LiveAnswers:
    """`answers` has the columns of ANSWER and `answered_at`, and its index holds the positions of the live rows.

    Among the resolved rows, `due` marks those since the first live one, and `vacated` those whose answer is scored on
    a later row. `first_missing` names a row that lacks its outcome.
    """

    answers: pd.DataFrame
    counts: LiveCounts
    due: np.ndarray
    vacated: np.ndarray
    first_missing: str | None = None

    @property
    def mask(self) -> np.ndarray:
        is_live = np.zeros(len(self.due), bool)
        is_live[self.answers.index] = True
        return is_live

    def applied_to(self, records: pd.DataFrame) -> pd.DataFrame:
        """Return a model's records with its live answers. A reply that was bought again later doesn't count."""
        is_live, recorded = self.mask, self.answers.reindex(records.index)
        return records.assign(
            **{name: records[name].mask(is_live | self.vacated, recorded[name]) for name in ANSWER if name in records},
            asked=(records["asked"] & ~self.vacated) | is_live,
            live=is_live,
            answered_at=recorded["answered_at"],
        )


def with_row_keys(lines: pd.DataFrame, kept: KeptRows) -> pd.DataFrame:
    """Return one version's lines of the ledger with each one's `row_key`, and `is_second` unless it stands.

    For each row, the first timely signal stands, or else the first line. A blank that gave way is left out.
    """
    lines = lines.merge(kept.row_of_question, how="left", on=QUESTION_KEY)
    lines["row_key"] = lines["row_key"].fillna(lines["question"] + lines["subject"])
    lines["is_timely"] = lines["answered_at"] <= lines["deadline"]
    is_timely_signal = lines["is_timely"] & lines["signal"].notna()
    has_given_way = lines["signal"].isna() & is_timely_signal.groupby(lines["row_key"]).transform("any")
    lines = lines[~has_given_way]
    return lines.assign(is_second=lines["row_key"].duplicated())


def _rows_with_gone(kept: KeptRows) -> tuple[pd.DataFrame, pd.Series]:
    """Return the study's rows followed by the kept ones that it no longer has, and each row key's position there."""
    rows, positions = kept.study.table, kept.positions.copy()
    is_gone = positions < 0
    positions[is_gone] = len(rows) + np.arange(is_gone.sum())
    return pd.concat([rows, kept.rows.loc[is_gone, rows.columns]], ignore_index=True), positions


def _from_ledger(lines: pd.DataFrame, kept: KeptRows, rows: pd.DataFrame, positions: pd.Series) -> pd.DataFrame:
    lines = with_row_keys(lines, kept)
    position = positions_by_key(lines["row_key"], positions)
    now, timezone = rows.reindex(position).set_axis(lines.index), kept.study.timezone
    exits = now["exit_time"].to_numpy("M8[s]")
    exits = exits - utc_offsets(exits, np.where(has_only_a_day(now), np.nan, 0), timezone)
    # The row's present deadline holds too. One that only moved with the study's `timezone` can matter only to a
    # model that sees the present, and on market rows that one is scored on a later return.
    is_excused = (lines["timezone"] != timezone) & ~(lines["sees_present"] & kept.study.yes_no)
    is_past_due = ((lines["answered_at"] > now["deadline"]) & ~is_excused) | (lines["answered_at"] > exits)
    return lines.assign(position=position, is_timely=lines["is_timely"] & ~is_past_due, is_stated=False)[_JUDGED]


def _from_stated_times(imported: pd.DataFrame, study: StudyRows, except_on: pd.Series) -> pd.DataFrame:
    """Judge imported forecasts by their `answered_at`, except on the dates that the ledger speaks for."""
    position = positions_of(imported["row_id"], study.table["row_id"])
    lines = imported.assign(
        position=position,
        direction=np.sign(imported["signal"]),
        is_timely=imported["answered_at"].to_numpy() <= study.table["deadline"].to_numpy()[position],
        sees_present=True,
        is_second=False,
        is_stated=True,
    )
    return lines.loc[~study.table["date"].isin(except_on.unique()).to_numpy()[position], _JUDGED]


def _is_overdue(rows: pd.DataFrame, study: StudyRows) -> np.ndarray:
    """Return which rows end no later than some resolved row. With no outcome date, a market row's entry decides."""
    resolved = study.resolved_rows
    by_outcome = rows["outcome_date"] <= resolved["outcome_date"].max()
    by_entry = (rows["entry_time"] <= resolved["entry_time"].max()) & (not study.yes_no)
    return by_outcome.where(rows["outcome_date"].notna(), by_entry).to_numpy(bool)


def _scored_positions(answers: pd.DataFrame, rows: pd.DataFrame, study: StudyRows) -> np.ndarray:
    """Return the row that each answer is scored on, or -1. One whose own row has no outcome yet stays there."""
    own, times = answers["position"].to_numpy(), answers["answered_at"].to_numpy("M8[s]")
    moves = answers["sees_present"].to_numpy(bool) & (own < study.resolved)
    moves[moves] = ~precedes_own_return(rows.iloc[own[moves]], times[moves], study.timezone)
    scored = own.copy()
    if moves.any():
        scored[moves] = next_rows(rows, own[moves], times[moves], study.timezone)
    return scored


def live_answers(
    lines: pd.DataFrame, kept: KeptRows, stated: pd.DataFrame | None = None, has_ended: bool = False
) -> LiveAnswers:
    """Judge one version's lines of the ledger, in their order, and any imported forecasts that state their times.

    For a version that `has_ended`, no row was due after its last live one.
    """
    study = kept.study
    rows, positions = _rows_with_gone(kept)
    parts = [_from_ledger(lines, kept, rows, positions)] if len(lines) else []
    if stated is not None and len(stated):
        parts.append(_from_stated_times(stated, study, lines["date"]))
    judged = pd.concat(parts, ignore_index=True)
    firsts = judged[~judged["is_second"]]
    timely = firsts[firsts["is_timely"]]
    known = timely[timely["position"] >= 0]
    known = known.assign(scored=_scored_positions(known, rows, study))
    placed = known[known["scored"] >= 0]
    is_moved = placed["scored"] != placed["position"]

    # Where two answers meet on one row, the fresher one stands, or else the row's own.
    resolved = placed.assign(is_own=~is_moved)[placed["scored"] < study.resolved]
    live = resolved.sort_values(["answered_at", "is_own"], kind="stable").drop_duplicates("scored", keep="last")
    waiting = placed.loc[placed["scored"] >= study.resolved, "scored"].to_numpy()
    is_gone, is_overdue = waiting >= len(study.table), _is_overdue(rows.iloc[waiting], study)
    is_dropped = is_gone & (is_overdue | study.yes_no)
    entries = rows["entry_time"].to_numpy("M8[s]")
    counts = LiveCounts(
        open=int((~is_dropped).sum()),
        overdue=int((is_overdue & ~is_dropped).sum()),
        dropped=int(is_dropped.sum()) + len(timely) - len(known),
        late=len(firsts) - len(timely),
        repeated=len(judged) - len(firsts) + len(resolved) - len(live),
        no_next_return=len(known) - len(placed),
        stated=int(live["is_stated"].sum()),
        after_entry=int((live["answered_at"] > entries[live["scored"]] + np.timedelta64(1, "D")).sum()),
        on_next_return=int((live["scored"] != live["position"]).sum()),
    )
    due, vacated = np.zeros(study.resolved, bool), np.zeros(study.resolved, bool)
    vacated[placed.loc[is_moved, "position"]] = True
    if len(live):
        last = entries[live["scored"]].max() if has_ended else pd.Timestamp.max.floor("s")
        due = study.resolved_rows["entry_time"].between(entries[live["scored"]].min(), last).to_numpy()
    missing = rows.iloc[waiting[is_overdue | is_dropped]]
    answers = live.set_index("scored").sort_index()[[*ANSWER, "answered_at"]]
    return LiveAnswers(answers, counts, due, vacated, _name(missing.iloc[0]) if len(missing) else None)


def _name(row: pd.Series) -> str:
    return f"{row['subject'] or row['row_id']} on {row['date'].date()}"
