"""A model's answers to the open rows, which are recorded in the ledger."""

import math
import time
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq

from recall_pipeline.asking import imported
from recall_pipeline.asking.runner import BackendRunner
from recall_pipeline.asking.selection import fitted_to
from recall_pipeline.backends.hosted.model_identity import ExpectedModel
from recall_pipeline.backends.protocol import Abilities, Quote
from recall_pipeline.backends.registry import kind_of
from recall_pipeline.errors import InputError, ModelError, Stopped
from recall_pipeline.exits import exit_code, one_line
from recall_pipeline.forward.feed import is_todays
from recall_pipeline.forward.ledger import Ledger
from recall_pipeline.forward.live_rows import ANSWER
from recall_pipeline.forward.matching import ROW_FIELDS, StudyRows
from recall_pipeline.forward.morning import AskingOutcome, is_live, statuses, utc_now
from recall_pipeline.forward.open_questions import OpenQuestions, OutOfTime, TimeLimit, last_deadline
from recall_pipeline.forward.scored_returns import will_move_to_next_return
from recall_pipeline.forward.versions import ModelVersion, may_see_the_present
from recall_pipeline.pipeline.asset import AssetContext, AssetOutput
from recall_pipeline.pipeline.steps.shared_inputs import IMPORTED_OPEN_ANSWERS, OPEN_ROWS
from recall_pipeline.report.formatting import count
from recall_pipeline.rows.columns import OUTCOME_COLUMNS
from recall_pipeline.stamps import Stored
from recall_pipeline.store import digest, write_json, write_parquet

ATTEMPT = "forecast.json"
_ANSWERS = [*(name for name in ROW_FIELDS if name != "prompt"), *ANSWER, "answered_at", "is_timely"]
_NEXT_RETURN = (
    "It may see prices that are later than its row's, so its answers will be scored on each subject's next return. "
    "To score them on their own row, give `rows` prices with opens and a --calendar, or add a tradable_return."
)


def open_row_count(evaluation_rows: Stored) -> int:
    return pq.read_metadata(evaluation_rows.path(OPEN_ROWS)).num_rows


def has_time_left(evaluation_rows: Stored) -> bool:
    """Return whether some open row can still be answered by its deadline."""
    return bool((evaluation_rows.table(OPEN_ROWS, columns=["deadline"])["deadline"] >= utc_now()).any())


@lru_cache(maxsize=1)
def _read_study_rows(rows: Path, open_rows: Path, version: str, timezone: str) -> StudyRows:
    return StudyRows.of(
        pd.read_parquet(rows, columns=ROW_FIELDS + OUTCOME_COLUMNS), pd.read_parquet(open_rows), timezone
    )


def study_rows(context: AssetContext, evaluation_rows: Stored) -> StudyRows:
    """Return the resolved and the open rows. They are kept in memory, since each model reads them."""
    paths = evaluation_rows.path(), evaluation_rows.path(OPEN_ROWS)
    return _read_study_rows(*paths, evaluation_rows.version, context.study.settings.timezone)


@dataclass(frozen=True)
class Answered:
    """A model's open rows with their recorded answers, and the error that ended its asking, if one did."""

    answers: pd.DataFrame
    attempt: AskingOutcome
    error: ModelError | None = None


@dataclass(frozen=True)
class OpenQuestioning:
    """One model, probed and ready for the open rows. It has no `runner` if it is imported, or met an `error`."""

    context: AssetContext
    evaluation_rows: Stored
    questions: OpenQuestions
    runner: BackendRunner | None = None
    limit: TimeLimit = field(default_factory=TimeLimit)
    error: ModelError | None = None

    @classmethod
    def of(cls, context: AssetContext, evaluation_rows: Stored, ledger: Ledger) -> "OpenQuestioning":
        study, model = study_rows(context, evaluation_rows), context.model
        # As a run will word them, so that it finds these replies.
        outcomes = study.resolved_rows if study.resolved else study.open_rows.assign(target_direction=1)
        source = fitted_to(model.source, outcomes[["prompt", "target_direction", "yes_no"]])

        def questions(abilities: Abilities | None) -> OpenQuestions:
            known = pd.DataFrame() if abilities else ledger.lines(model.id)
            version = ModelVersion.of(model.source, abilities, known)
            sees_present = may_see_the_present(model) or ledger.has_seen_the_present(model.id)
            return OpenQuestions.of(ledger, study, source, version, sees_present)

        if kind_of(source).is_imported:
            return cls(context, evaluation_rows, questions(imported.ABILITIES))
        # No model is asked until all are probed, so a probe that hangs gets only half the time.
        limit = TimeLimit((time.time() + last_deadline(study)) / 2)
        timed = replace(context, cancelled=lambda: limit.has_passed() or context.cancelled())
        try:
            # One slow reply among a first sample would hold up all the others.
            runner = BackendRunner(timed.backend(source, urgent=True), stop_if_unreadable=False)
            ready = cls(timed, evaluation_rows, questions(runner.backend.abilities()), runner, limit)
            return ready._without_old_replies() if kind_of(source).is_remote else ready
        except Stopped:
            if not limit.has_passed():
                raise
            error: ModelError = OutOfTime("It did not answer its probe in time.")
        except ModelError as met:
            error = met
        except InputError as met:  # Such as a failed import, which must not cost the other models their morning.
            error = ModelError(one_line(met))
        finally:
            limit.until = math.inf
        return cls(context, evaluation_rows, questions(None), error=error)

    def _without_old_replies(self) -> "OpenQuestioning":
        """Return this with a cache of its own, if a model that may see the present has replied to these prompts before.

        An undated prompt is the same every day, and such a model's reply to it is not.
        """
        assert self.runner
        stored = self.runner.answers(self.questions.unanswered(), fetch=False)
        if not (stored["cites_web"] | ((stored["status"] == "replied") & self.questions.sees_present)).any():
            return self
        deadlines = sorted(map(str, self.questions.rows["deadline"].unique()))
        source, store = self.questions.source, self.context.store
        backend = self.context.backend(source, urgent=True, cache=store.cache / "mornings" / digest(deadlines)[:16])
        ExpectedModel(self.runner.backend.abilities().answered_as).require(source, backend.abilities().answered_as)
        return replace(self, runner=BackendRunner(backend, stop_if_unreadable=False))

    def quote(self) -> Quote:
        """Return what the rows that the ledger lacks would take from a budget."""
        if self.runner is None or not kind_of(self.questions.source).is_billed:
            return Quote()
        return self.runner.backend.quote(self.questions.asks(self.runner))

    def _record_imported(self) -> pd.DataFrame:
        """Record the signals that the model's file has for open rows, and return the rows that it should answer."""
        wanted = [("model", "=", self.context.model_id), ("arm", "=", "forecast")]
        lines = self.evaluation_rows.table(IMPORTED_OPEN_ANSWERS, filters=wanted)
        self.questions.record(imported.as_answers(lines[lines["signal"].notna()]))
        recorded = self.questions.recorded()
        is_given = recorded["row_id"].isin(lines["row_id"]) | recorded["answered_at"].notna()
        is_due = is_todays(recorded, recorded, utc_now())
        resolved = self.evaluation_rows.table("imported_answers.parquet", columns=["row_id"], filters=wanted)
        rows = self.questions.kept.study.table
        in_file = rows[rows["row_id"].isin(pd.concat([resolved["row_id"], lines["row_id"]]))]
        in_ledger = self.questions.ledger.lines(self.context.model_id)
        earlier = pd.concat([each[["date", "subject"]] for each in (in_file, in_ledger)])
        earlier = earlier[earlier["date"] < recorded.loc[is_due, "date"].min()]
        if len(earlier):  # A file may cover only some subjects, which its last date shows.
            is_due &= recorded["subject"].isin(earlier.loc[earlier["date"] == earlier["date"].max(), "subject"])
        return recorded[is_given | is_due]

    def ask(self, share: float = 1.0, is_last_turn: bool = True) -> Answered:
        """Ask the rows that the ledger lacks, within this share of the time to their deadlines."""
        questions, error, notes = self.questions, self.error, []
        if self.runner:
            try:
                problems = questions.ask(self.runner, self.limit, share).value_counts().head(3)
                notes += [f"No signal for {count(rows, 'open row')}: {why}" for why, rows in problems.items()]
            except Stopped:
                raise
            except ModelError as met:
                error = met
        if kind_of(questions.source).is_imported:
            answers = self._record_imported()
        else:
            answers = questions.recorded().loc[lambda rows: rows["prompt"] != ""]
        if will_move_to_next_return(questions.kept.study, answers[is_live(answers) & answers["sees_present"]]):
            notes.append(_NEXT_RETURN)
        if changed := int((is_live(answers) & answers["is_second"]).sum()):
            notes.append(
                f"The question of {count(changed, 'open row')} has changed since it was first answered. The weights "
                "use the new answer, and the live record scores the first."
            )
        seal, lines = questions.ledger.last_seal()
        attempt = AskingOutcome(notes=notes, seal=seal, lines=lines)
        if error:
            attempt = replace(attempt, error=one_line(error), exit_code=exit_code(error))
        if isinstance(error, OutOfTime) and is_last_turn:
            attempt = replace(attempt, is_time_up=True, notes=[*notes, one_line(error)])
        return Answered(answers[_ANSWERS], attempt, error)


def ask_open_rows(context: AssetContext, evaluation_rows: Stored) -> Answered:
    """Ask the context's model, unless it is planted or no row is open."""
    if not open_row_count(evaluation_rows) or context.model.planted:
        return Answered(pd.DataFrame(columns=_ANSWERS), AskingOutcome())
    return OpenQuestioning.of(context, evaluation_rows, Ledger.of(context.store)).ask()


def model_forecast(context: AssetContext, evaluation_rows: Stored, *, answered: Answered | None = None) -> AssetOutput:
    """The model's answer to each open row, as it is recorded in the ledger."""
    answered = answered or ask_open_rows(context, evaluation_rows)
    answers, attempt = answered.answers, answered.attempt
    files = [write_parquet(context.path("forecast.parquet"), answers), write_json(context.path(ATTEMPT), attempt)]
    counts = statuses(answers).value_counts()
    notes = {
        "dagster/row_count": len(answers),
        "live": int(counts.get("live", 0)),
        "late": int(counts.get("late", 0)),
        "no signal": int(counts.get("unanswered", 0)),
        "seal": attempt.seal or "none",
    }
    # It is always made again, since that costs no call once the ledger has every answer.
    return AssetOutput(files, notes, retry=True)
