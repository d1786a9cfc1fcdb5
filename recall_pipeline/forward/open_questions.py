"""Ask one model the open rows, and record each answer in the ledger as it arrives."""

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import pandas as pd

from recall_pipeline.asking.questions import as_questions
from recall_pipeline.asking.runner import BackendRunner
from recall_pipeline.asking.wording import in_template
from recall_pipeline.backends.protocol import Ask
from recall_pipeline.errors import ModelError, Stopped
from recall_pipeline.forward.kept_rows import KeptRows, keep_questions, question_hashes
from recall_pipeline.forward.ledger import Ledger
from recall_pipeline.forward.live_rows import ANSWER, with_row_keys
from recall_pipeline.forward.matching import StudyRows
from recall_pipeline.forward.versions import LEDGER_FIELDS, ModelVersion
from recall_pipeline.study.sources import Source

# Rows that are past their deadline are given up after this long with no reply.
_SECONDS_OF_SILENCE = 300
# While other rows can still be traded, they get at most this long, or this share of the time that is left.
_SECONDS_FOR_LATE_ROWS, _SHARE_FOR_LATE_ROWS = 60, 0.1
# Asking stops this long before a deadline, or this share of the time that is left, so that orders can still be sent.
_SECONDS_TO_TRADE, _SHARE_TO_TRADE = 300, 0.1


class OutOfTime(ModelError):
    """Some rows had no reply by their deadline, or within the model's share of the time."""


@dataclass
class TimeLimit:
    """When a backend must stop, in seconds since 1970. Give its `has_passed` to the backend's `cancelled`."""

    until: float = math.inf

    def has_passed(self) -> bool:
        return time.time() > self.until


def _seconds(deadlines: pd.Series) -> pd.Series:
    return (deadlines - pd.Timestamp(0)).dt.total_seconds()


def last_deadline(study: StudyRows) -> float:
    """Return the open rows' last deadline as a TimeLimit's `until`, or infinity if it has passed."""
    last = _seconds(study.open_rows["deadline"]).max()
    return last if last > time.time() else math.inf


@dataclass(frozen=True)
class OpenQuestions:
    """A study's open `rows`, as they are put to the version that now stands behind one id."""

    ledger: Ledger
    kept: KeptRows
    rows: pd.DataFrame
    source: Source
    version: ModelVersion
    sees_present: bool

    @classmethod
    def of(
        cls, ledger: Ledger, study: StudyRows, source: Source, version: ModelVersion, sees_present: bool
    ) -> "OpenQuestions":
        """Keep the questions beside the ledger, before any of them is answered."""
        kept, rows = keep_questions(ledger.store, study, source), study.open_rows
        rows = rows.assign(question=question_hashes(source, rows), row_key=kept.keys_of(rows))
        return cls(ledger, kept, rows, source, version, sees_present)

    def recorded(self) -> pd.DataFrame:
        """Return each open row with the ledger's first signal for it, or else its blank. With neither, NaT and NaN.

        While a row can be traded, only an answer to its present question will do. It `is_second` if the question has
        changed since an earlier answer, and that one is still the one that is scored.
        """
        lines = self.ledger.lines(self.source.id, self.kept.lines["date"])
        lines = with_row_keys(lines[self.version.gave(lines)], self.kept)
        ahead = self.rows[_seconds(self.rows["deadline"]) >= math.floor(time.time())]
        present = lines["row_key"].map(self.rows.set_index("row_key")["question"])
        lines = lines.assign(is_changed=lines["question"] != present, is_blank=lines["signal"].isna())
        lines = lines[~(lines["is_changed"] & lines["row_key"].isin(ahead["row_key"]))]
        lines = lines.sort_values(["is_blank", "is_changed"], kind="stable").drop_duplicates("row_key")
        fields = ["row_key", *ANSWER, "answered_at", "is_timely", "sees_present", "is_second"]
        rows = self.rows.merge(lines[fields], how="left", on="row_key")
        is_timely = rows["is_timely"].eq(True) & (rows["answered_at"] <= rows["deadline"])
        return rows.assign(is_timely=is_timely, **rows[["sees_present", "is_second"]].eq(True))

    def record(self, answers: pd.DataFrame) -> None:
        """Record these answers, which have a `row_id`, `cites_web` and the columns of ANSWER."""
        lines = self.rows.merge(answers[["row_id", "cites_web", *ANSWER]], on="row_id")
        sees_present = lines["cites_web"] | self.sees_present
        version = {name: getattr(self.version, name) for name in LEDGER_FIELDS}
        self.ledger.append(lines.assign(model=self.source.id, sees_present=sees_present, **version))

    def unanswered(self) -> pd.DataFrame:
        """Return the questions that have no signal in the ledger, with the earliest deadline first."""
        rows = self.recorded()
        rows = rows[rows["signal"].isna() & (rows["prompt"] != "")].sort_values("deadline", kind="stable")
        return as_questions("forecast", rows.assign(text=""), tokens=False)

    def asks(self, runner: BackendRunner) -> list[Ask]:
        """Return what `ask` would request of the backend, without requesting it."""
        return runner.asks(self.unanswered())

    def ask(self, runner: BackendRunner, limit: TimeLimit, share: float = 1.0) -> pd.Series:
        """Ask the rows that lack a signal, and return why those that still do have none.

        The rows that can be answered in time go first, and get this `share` of the time until shortly before their
        deadlines. Raises OutOfTime if that is not enough.
        """
        questions = self.unanswered()
        is_timely = _seconds(questions["deadline"]) > time.time()
        answers = [self._ask_by_deadlines(runner, questions[is_timely], limit, share)]
        seconds_left = last_deadline(self.kept.study) - time.time()
        if math.isinf(seconds_left):
            answers.append(self._ask_until(runner, questions[~is_timely], limit, math.inf, _SECONDS_OF_SILENCE))
        elif not is_timely.all():
            deadlines = _seconds(self.rows["deadline"])
            seconds_left = deadlines[deadlines > time.time()].min() - time.time()
            until = time.time() + min(_SECONDS_FOR_LATE_ROWS, _SHARE_FOR_LATE_ROWS * seconds_left)
            with suppress(ModelError):  # Nothing rests on these answers.
                answers.append(self._ask_until(runner, questions[~is_timely], limit, until))
        every = pd.concat(answers)
        return every.loc[every["signal"].isna(), "problem"]

    def _ask_by_deadlines(
        self, runner: BackendRunner, questions: pd.DataFrame, limit: TimeLimit, share: float
    ) -> pd.DataFrame:
        """Stop before each deadline that a row still waits for, and go on with the rows that have a later one."""
        missed = None
        while True:
            first = _seconds(questions["deadline"]).min() if len(questions) else math.inf
            seconds = first - time.time()
            seconds -= min(_SECONDS_TO_TRADE, _SHARE_TO_TRADE * seconds)
            try:
                answers = self._ask_until(runner, questions, limit, time.time() + share * seconds)
            except OutOfTime as error:
                if share < 1:
                    raise
                questions = questions[questions["row_id"].isin(self.unanswered()["row_id"])]
                is_timely = _seconds(questions["deadline"]) > max(first, time.time())
                if not is_timely.all():
                    missed = error
                questions = questions[is_timely]
                continue
            if missed and answers.empty:
                raise missed
            return answers

    def _ask_until(
        self, runner: BackendRunner, questions: pd.DataFrame, limit: TimeLimit, until: float, silence: float = math.inf
    ) -> pd.DataFrame:
        """Return the table of answers. Raise OutOfTime at `until`, or after `silence` seconds with no reply."""
        as_sent = pd.Series(in_template(questions, runner.backend.prompt_template)[0], questions.index, "str")

        def record_signals(prompts: Sequence[str]) -> None:
            arrived = runner.answers(questions[as_sent.isin(prompts)], fetch=False)
            self.record(arrived[arrived["signal"].notna()])
            limit.until = min(until, time.time() + silence)

        def record_replies(answers: pd.DataFrame) -> pd.DataFrame:
            """A reply that can't be read is recorded with no signal. A row with no reply is asked again."""
            self.record(answers[answers["status"] == "replied"])
            return answers

        limit.until = min(until, time.time() + silence)
        runner.backend.on_stored = record_signals
        # Replies that a killed command left in the cache must not wait for the slowest of the others.
        stored = runner.answers(questions, fetch=False)
        self.record(stored[stored["signal"].notna()])
        if stored["signal"].notna().all():
            return stored
        try:
            return record_replies(runner.answers(questions))
        except BaseException as error:
            is_out_of_time, limit.until = limit.has_passed(), math.inf
            lacking = (record_replies(runner.answers(questions, fetch=False))["status"] != "replied").sum()
            if isinstance(error, Stopped) and is_out_of_time:
                raise OutOfTime(f"{lacking:,} of {len(questions):,} rows had no reply in time.") from None
            raise
        finally:
            limit.until = math.inf
