"""One model made ready for a study's questions. A run asks them, and `check` counts them, from the same object."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa

from recall_pipeline.asking.race_place import RacePlace
from recall_pipeline.asking.runner import BackendRunner
from recall_pipeline.asking.selection import ask_in_rounds, for_reference, is_worth_scoring, with_rows_exposed
from recall_pipeline.asking.wording import with_template_hashes, with_text_hashes
from recall_pipeline.backends.protocol import Ask
from recall_pipeline.metrics.panel import Panel
from recall_pipeline.rows.ids import positions_of
from recall_pipeline.rows.sampling import date_keys
from recall_pipeline.study.models import Model, settle_cutoff
from recall_pipeline.study.study import Study


class StudyQuestions:
    """A study's rows, and every question about them and about its corpora.

    Its `table` also has the hashes of each question's texts, and in `row` the position of the row that it is about.
    """

    def __init__(self, rows: pd.DataFrame, panel: Panel, table: pd.DataFrame) -> None:
        self.rows = rows
        self.panel = panel
        # Each column in one piece, or Arrow would join its pieces each time that a few lines are taken.
        table = pa.Table.from_pandas(table, preserve_index=False).combine_chunks().to_pandas()
        self.table = with_text_hashes(table).assign(row=positions_of(table["row_id"], rows["row_id"]))
        self._by_template: dict[str | None, pd.DataFrame] = {}

    def table_for(self, runner: BackendRunner) -> pd.DataFrame:
        """Return the table with the hashes that the questions have in this model's template."""
        template = runner.backend.prompt_template
        if template not in self._by_template:
            self._by_template[template] = with_template_hashes(self.table, template)
        return self._by_template[template]

    @cached_property
    def date_keys(self) -> np.ndarray:
        """The order in which a race takes the dates."""
        return date_keys(self.rows, self.panel.timeline.seed)

    @cached_property
    def distinct_forecasts(self) -> pd.Series:
        """The distinct prompts of the forecasts."""
        return self.table.loc[self.table["arm"] == "forecast", "prompt"].drop_duplicates()

    def are_about(self, rows: np.ndarray) -> np.ndarray:
        """Return a mask of the questions about these rows, with all those of recall and of the user's own corpora."""
        is_general = (self.table["arm"] == "recall") | ~self.table["answers"]
        return is_general.to_numpy() | rows[self.table["row"].to_numpy()]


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

    def _ask_with(self, answer: Callable[[pd.DataFrame], pd.DataFrame]) -> pd.DataFrame:
        questions = self.questions
        table = questions.table_for(self.runner)
        if self.place is None:
            is_allowed = questions.are_about(questions.date_keys <= self.share)
        else:
            is_allowed = questions.are_about(self.place.rows(questions.panel.timeline, questions.date_keys))
            if self.place.role != "leader":
                is_allowed &= table["arm"].isin(["forecast", "recall"]).to_numpy()
                table = table.assign(tokens=False)
        cutoff = self.model.cutoff
        return ask_in_rounds(answer, table, is_allowed, questions.panel, cutoff, self.max_recall_rows, self.scored)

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
        return self.runner.answers(for_reference(self.questions.table_for(self.runner)))

    def asks(self) -> list[Ask]:
        """Return what `answers` would request of the backend, without requesting it."""
        return self.runner.asks(for_reference(self.questions.table_for(self.runner)))
