"""Put questions to a backend, and read its replies into a table. The assets, Guard and the library all do so here."""

import logging
from enum import Enum, auto

import numpy as np
import pandas as pd

from recall_pipeline.asking import readability
from recall_pipeline.asking.answer_table import ANSWER_COLUMNS, tabulate
from recall_pipeline.asking.wording import QuestionGroup, as_asked, grouped, question_ids
from recall_pipeline.backends.protocol import Ask, Backend
from recall_pipeline.errors import Incomplete
from recall_pipeline.mia.features import MIN_K_PP_FLOOR

log = logging.getLogger(__name__)
# All that a race or a quote reads of an answer.
SIGNAL_COLUMNS = ["signal", "direction", "probability", "problem", "status", "cites_web"]


class _State(Enum):
    """How far a model may be asked. It starts in either of the first two, and only SAMPLING leads to another."""

    SAMPLING = auto()  # Its replies to a sample of the forecasts have yet to show whether they can be read.
    ASKING = auto()  # They can, or it needs no sample. It is asked everything.
    STOPPED = auto()  # They can't. It is asked nothing more.


def _sample_of(hashed: pd.DataFrame) -> pd.DataFrame:
    """Return the questions to ask first. They are chosen from three columns, which spares copying the texts."""
    return hashed.iloc[readability.sample_of(hashed[["arm", "answers", "question"]].reset_index(drop=True)).index]


class BackendRunner:
    """Asks one backend. `known` is an earlier table of its answers, which spares reading those replies again.

    With `stop_if_unreadable`, a model is first asked a sample of its forecasts. If most of those replies can't be read,
    it is asked nothing more.

    `signals_only` is for a race or a quote. Its tables have only SIGNAL_COLUMNS, and so a known forecast will do
    whether or not its prompt was scored. What it reads is known from then on, as a race asks much again.
    """

    def __init__(
        self,
        backend: Backend,
        known: pd.DataFrame | None = None,
        *,
        stop_if_unreadable: bool = True,
        signals_only: bool = False,
        min_k_pp_floor: float = MIN_K_PP_FLOOR,
    ) -> None:
        self.backend = backend
        self._signals_only = signals_only
        self._columns = SIGNAL_COLUMNS if signals_only else ANSWER_COLUMNS
        self._known = None
        if known is not None:
            answered = known.loc[known["status"] == "replied", ["question", *self._columns]].set_index("question")
            self._known = answered if answered.index.is_unique else answered[~answered.index.duplicated()]
        self._min_k_pp_floor = min_k_pp_floor
        self._state = _State.SAMPLING if stop_if_unreadable and backend.replies_in_text else _State.ASKING
        self._why_stopped = ""

    def asks(self, questions: pd.DataFrame) -> list[Ask]:
        """Return what `answers` would request of the backend for these questions."""
        hashed = as_asked(questions, self.backend)
        if self._state is _State.SAMPLING:
            self._judge(_sample_of(hashed))
        return [] if self._state is _State.STOPPED else self._asks(hashed)

    def answers(self, questions: pd.DataFrame, fetch: bool = True) -> pd.DataFrame:
        """Return a line for each question, in their order. Without `fetch`, only stored replies are read."""
        hashed = as_asked(questions, self.backend)
        positions = self._positions_in_known(hashed)
        unknown = hashed[positions < 0]
        groups = grouped(unknown, self.backend)
        before = self._state
        if fetch and before is _State.SAMPLING:
            self._fetch_sample_first(_sample_of(hashed), unknown)
        elif fetch and before is _State.ASKING:
            self._fetch([group.ask for group in groups])
        lines = self._read(hashed, positions, groups)
        if self._state is _State.STOPPED:
            unasked = lines["status"] == "missing"
            lines.loc[unasked, "problem"] = f"not asked, as {self._why_stopped}"
            lines.loc[unasked, "status"] = "skipped"
            if unasked.any() and before is not _State.STOPPED:
                log.warning(
                    "%s is asked nothing more, as %s. Adjust answers.instruction, the answer words or its max_tokens.",
                    self.backend.model,
                    self._why_stopped,
                )
        return lines

    def _positions_in_known(self, hashed: pd.DataFrame) -> np.ndarray:
        """Return the position in `known` of each question's answer, or -1 where it has none."""
        if self._known is None:
            return np.full(len(hashed), -1)
        positions = self._known.index.get_indexer(hashed["question"].to_numpy())
        if self._signals_only and (positions < 0).any():
            if_scored = question_ids(hashed, hashed["tokens"] | (hashed["arm"] == "forecast"))
            positions = np.where(positions < 0, self._known.index.get_indexer(if_scored), positions)
        return positions

    def _asks(self, hashed: pd.DataFrame) -> list[Ask]:
        """Return the requests for the distinct questions that `known` doesn't answer."""
        return [group.ask for group in grouped(hashed[self._positions_in_known(hashed) < 0], self.backend)]

    def _fetch(self, asks: list[Ask]) -> None:
        if asks:
            self.backend.fetch(asks)

    def _read(self, hashed: pd.DataFrame, positions: np.ndarray, groups: list[QuestionGroup]) -> pd.DataFrame:
        """Return a line for each question, from its position in `known` or from the stored replies to `groups`."""
        evidence = self.backend.abilities().evidence
        tables = []
        for ask, texts, hashes in groups:
            table = tabulate(self.backend.read(ask), texts, evidence if ask.tokens else "none", self._min_k_pp_floor)
            tables.append(table.set_axis(hashes))
        new = pd.concat(tables or [tabulate([], [], "none")])[self._columns]
        if self._known is None:
            lines = new.take(new.index.get_indexer(hashed["question"].to_numpy()))
        elif groups:
            in_new = len(self._known) + new.index.get_indexer(hashed["question"].to_numpy())
            lines = pd.concat([self._known, new]).take(np.where(positions < 0, in_new, positions))
        else:
            lines = self._known.take(positions)
        if self._signals_only and groups:
            # A reply with a problem may yet be asked for again, such as one that was cut off.
            self._known = pd.concat([self._known, new[new["problem"].isna()]])
        lines.index = hashed.index
        for position, name in enumerate(["arm", "row_id", "question"]):
            lines.insert(position, name, hashed[name].array)
        return lines

    def _judge(self, sample: pd.DataFrame) -> None:
        """Leave SAMPLING if the stored replies to the sample show whether the model can be read."""
        if sample.empty:
            return
        groups = grouped(sample.assign(tokens=False), self.backend)
        predictions = [prediction for group in groups for prediction in self.backend.read(group.ask)]
        if reason := readability.why_unreadable(predictions):
            self._state, self._why_stopped = _State.STOPPED, reason
        elif readability.is_readable(predictions):
            self._state = _State.ASKING

    def _fetch_sample_first(self, sample: pd.DataFrame, unknown: pd.DataFrame) -> None:
        """Fetch the sample, and then the other unknown questions unless its replies can't be read."""
        rest = unknown
        self._judge(sample)
        if self._state is _State.SAMPLING and not sample.empty:
            self.backend.require_budget(self._asks(unknown))
            rest = unknown[~unknown["question"].isin(sample["question"])]
            try:
                self._fetch(self._asks(sample))
            except Incomplete as error:
                self._judge(sample)
                if self._state is not _State.STOPPED:
                    raise self._fetch_despite(error, rest) from None
            self._judge(sample)
        if self._state is not _State.STOPPED:
            self._fetch(self._asks(rest))

    def _fetch_despite(self, sample_error: Incomplete, rest: pd.DataFrame) -> Incomplete:
        """Fetch the rest if the model has proved readable, and return one error for the sample and the rest.

        A few requests of the sample that keep failing should hold up no others.
        """
        asks = self._asks(rest)
        total = self.backend.quote(asks).calls
        lacking = total
        if self._state is _State.ASKING:
            try:
                self._fetch(asks)
                lacking = 0
            except Incomplete as error:
                lacking = error.lacking
        return Incomplete(sample_error.lacking + lacking, sample_error.total + total, sample_error.cause)
