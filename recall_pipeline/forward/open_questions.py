"""Ask one model the open rows, and record its answers in the ledger."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from recall_pipeline.asking.questions import as_questions
from recall_pipeline.asking.runner import BackendRunner
from recall_pipeline.backends.protocol import Abilities, Ask
from recall_pipeline.forward.ledger import Ledger
from recall_pipeline.forward.live_rows import ANSWER, QUESTION_KEY, is_from, question_hashes, who_answers
from recall_pipeline.study.sources import Source


@dataclass(frozen=True)
class OpenQuestions:
    """A study's open rows, as they are put to the model that now stands behind one id."""

    ledger: Ledger
    source: Source
    abilities: Abilities
    open_rows: pd.DataFrame

    @cached_property
    def _rows(self) -> pd.DataFrame:
        rows = self.open_rows.reset_index(drop=True)
        hashes = pd.array(question_hashes(self.source, rows), "str")
        return rows.assign(model=self.source.id, question=hashes, **who_answers(self.source, self.abilities))

    def recorded(self) -> pd.DataFrame:
        """Return each open row with the ledger's answer to it. `answered_at` is NaT where there is none."""
        lines = self.ledger.lines(self.source.id)
        lines = lines[is_from(lines, who_answers(self.source, self.abilities))]
        # The first line with a signal, or else the first blank one.
        lines = lines.sort_values("signal", key=pd.isna, kind="stable").drop_duplicates(QUESTION_KEY)
        return self._rows.merge(lines[[*QUESTION_KEY, *ANSWER, "answered_at"]], how="left", on=QUESTION_KEY)

    def record(self, answers: pd.DataFrame) -> None:
        """Record these answers, which have a `row_id` and the columns of ANSWER."""
        self.ledger.append(self._rows.merge(answers[["row_id", *ANSWER]], on="row_id"))

    def _unanswered(self, runner: BackendRunner) -> pd.DataFrame:
        """Return the questions that have no signal in the ledger, except those whose unreadable reply it records."""
        rows = self.recorded()
        rows = rows[rows["signal"].isna() & (rows["prompt"] != "")]
        blank = rows[rows["answered_at"].notna()]
        if len(blank):
            stored = runner.answers(as_questions("forecast", blank, tokens=False), fetch=False)
            unreadable = stored.loc[(stored["status"] == "replied") & stored["signal"].isna(), "row_id"]
            rows = rows[~rows["row_id"].isin(unreadable)]
        return as_questions("forecast", rows, tokens=False)

    def asks(self, runner: BackendRunner) -> list[Ask]:
        """Return what `ask` would request of the backend, without requesting it."""
        return runner.asks(self._unanswered(runner))

    def ask(self, runner: BackendRunner) -> pd.DataFrame:
        """Ask the rows that the ledger lacks, record the replies, and return the table of those rows' answers."""
        questions = self._unanswered(runner)
        try:
            answers = runner.answers(questions)
        except BaseException:
            # What did arrive is recorded now, since the next try may come after the deadline.
            self._record_replies(runner.answers(questions, fetch=False))
            raise
        self._record_replies(answers)
        return answers

    def _record_replies(self, answers: pd.DataFrame) -> None:
        """A reply that can't be read is recorded with no signal. A row with no reply is asked again."""
        self.record(answers[answers["status"] == "replied"])
