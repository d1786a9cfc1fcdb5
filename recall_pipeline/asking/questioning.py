"""One model made ready for a study's questions. A run asks them, and `check` counts them, from the same object."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from recall_pipeline.asking.race_place import RacePlace
from recall_pipeline.asking.runner import BackendRunner
from recall_pipeline.asking.selection import ask_in_rounds, for_reference, is_worth_scoring, with_rows_exposed
from recall_pipeline.backends.protocol import Ask
from recall_pipeline.metrics.panel import Panel
from recall_pipeline.rows.ids import positions_of
from recall_pipeline.rows.sampling import date_keys
from recall_pipeline.study.models import Model, settle_cutoff
from recall_pipeline.study.study import Study


@dataclass(frozen=True)
class StudyQuestions:
    """A study's rows, and every question about them and about its corpora."""

    rows: pd.DataFrame
    panel: Panel
    table: pd.DataFrame

    @cached_property
    def date_keys(self) -> np.ndarray:
        """The order in which a race takes the dates."""
        return date_keys(self.rows, self.panel.timeline.seed)

    @cached_property
    def _row_of_question(self) -> np.ndarray:
        return positions_of(self.table["row_id"], self.rows["row_id"])

    def about(self, rows: np.ndarray) -> pd.DataFrame:
        """Return the questions about these rows, with all those of recall and of the user's own corpora."""
        is_general = (self.table["arm"] == "recall") | ~self.table["answers"]
        return self.table[is_general.to_numpy() | rows[self._row_of_question]]


@dataclass(frozen=True)
class ModelQuestioning:
    """`model` has its final cutoff. One that waits for clean rows isn't `scored`, and is only tested for memory.

    In a race it is asked what its `place` allows, or with no place about the dates whose key is at most `share`.
    """

    runner: BackendRunner
    questions: StudyQuestions
    model: Model
    scored: bool
    max_recall_rows: int
    place: RacePlace | None = None
    share: float = 1.0

    @classmethod
    def of(cls, runner: BackendRunner, questions: StudyQuestions, model: Model, study: Study) -> "ModelQuestioning":
        """Probe the model, and settle from that its cutoff and whether it makes forecasts."""
        abilities = runner.backend.abilities()
        model = with_rows_exposed(settle_cutoff(model, abilities.answered_as, study.settings), questions.panel)
        scored = is_worth_scoring(study, questions.panel, model, abilities.evidence)
        return cls(runner, questions, model, scored, study.settings.recall.max_rows)

    def at(self, place: RacePlace) -> "ModelQuestioning":
        return replace(self, place=place)

    def _table(self) -> pd.DataFrame:
        questions = self.questions
        if self.place is None:
            return questions.table if self.share == 1 else questions.about(questions.date_keys <= self.share)
        table = questions.about(self.place.rows(questions.panel.timeline, questions.date_keys))
        if self.place.role == "leader":
            return table
        return table[table["arm"].isin(["forecast", "recall"])].assign(tokens=False)

    def _ask_with(self, answer: Callable[[pd.DataFrame], pd.DataFrame]) -> pd.DataFrame:
        return ask_in_rounds(
            answer,
            self._table(),
            self.questions.rows["row_id"],
            self.questions.panel,
            self.model.cutoff,
            self.max_recall_rows,
            self.scored,
        )

    def answers(self, fetch: bool = True) -> pd.DataFrame:
        """Ask the model, and return a line for each question. Without `fetch`, only stored replies are read."""
        return self._ask_with(lambda questions: self.runner.answers(questions, fetch))

    def asks(self) -> list[Ask]:
        """Return what `answers` would request of the backend, without requesting it."""
        asks: list[Ask] = []

        def note_requests(questions: pd.DataFrame) -> pd.DataFrame:
            asks.extend(self.runner.asks(questions))
            # Only the answers to questions of recall decide what the next round asks.
            return self.runner.answers(questions[questions["arm"] == "recall"], fetch=False)

        self._ask_with(note_requests)
        return asks


@dataclass(frozen=True)
class ReferenceQuestioning:
    """The reference model scores every prompt that any model does, and answers none."""

    runner: BackendRunner
    questions: StudyQuestions

    def answers(self) -> pd.DataFrame:
        """Score the prompts, and return a line for each."""
        return self.runner.answers(for_reference(self.questions.table))

    def asks(self) -> list[Ask]:
        """Return what `answers` would request of the backend, without requesting it."""
        return self.runner.asks(for_reference(self.questions.table))
