"""Put questions to a backend, and read its replies into a table. The assets, Guard and the library all do so here."""

import logging
from enum import Enum, auto

import pandas as pd

from recall_pipeline.asking import readability
from recall_pipeline.asking.answer_table import ANSWER_COLUMNS, tabulate
from recall_pipeline.asking.wording import QuestionGroup, as_asked, grouped, moments_for
from recall_pipeline.backends.protocol import Ask, Backend
from recall_pipeline.errors import Incomplete
from recall_pipeline.mia.features import MIN_K_PP_FLOOR

log = logging.getLogger(__name__)


class _State(Enum):
    """How far a model may be asked. It starts in either of the first two, and only SAMPLING leads to another."""

    SAMPLING = auto()  # Its replies to a sample of the forecasts have yet to show whether they can be read.
    ASKING = auto()  # They can, or it needs no sample. It is asked everything.
    STOPPED = auto()  # They can't. It is asked nothing more.


class BackendRunner:
    """Asks one backend. `known` is an earlier table of its answers, which spares reading those replies again.

    With `stop_if_unreadable`, a model is first asked a sample of its forecasts. If most of those replies can't be read,
    it is asked nothing more. With `keeps_answers`, what it reads is known from then on, as a race asks much again.
    """

    def __init__(
        self,
        backend: Backend,
        known: pd.DataFrame | None = None,
        *,
        stop_if_unreadable: bool = True,
        keeps_answers: bool = False,
        min_k_pp_floor: float = MIN_K_PP_FLOOR,
    ) -> None:
        self.backend = backend
        self._known = None
        if known is not None:
            answered = known.loc[known["status"] == "replied", ["question", *ANSWER_COLUMNS]]
            self._known = answered.drop_duplicates("question").set_index("question")
        self._keeps_answers = keeps_answers
        self._min_k_pp_floor = min_k_pp_floor
        self._state = _State.SAMPLING if stop_if_unreadable and backend.replies_in_text else _State.ASKING
        self._why_stopped = ""

    def asks(self, questions: pd.DataFrame) -> list[Ask]:
        """Return what `answers` would request of the backend for these questions."""
        hashed = as_asked(questions, self.backend)
        if self._state is _State.SAMPLING:
            self._judge(readability.sample_of(hashed))
        return [] if self._state is _State.STOPPED else self._asks(hashed)

    def answers(self, questions: pd.DataFrame, fetch: bool = True) -> pd.DataFrame:
        """Return a line for each question, in their order. Without `fetch`, only stored replies are read."""
        hashed = as_asked(questions, self.backend)
        groups = self._unknown(hashed)
        before = self._state
        if fetch and before is _State.SAMPLING:
            self._fetch_sample_first(hashed)
        elif fetch and before is _State.ASKING:
            self._fetch([group.ask for group in groups])
        lines = self._read(hashed, groups)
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

    def _unknown(self, hashed: pd.DataFrame) -> list[QuestionGroup]:
        """Return the distinct questions that `known` doesn't answer."""
        if self._known is not None:
            hashed = hashed[~hashed["question"].isin(self._known.index)]
        return grouped(hashed, self.backend)

    def _asks(self, hashed: pd.DataFrame) -> list[Ask]:
        return [group.ask for group in self._unknown(hashed)]

    def _fetch(self, asks: list[Ask]) -> None:
        if asks:
            self.backend.fetch(asks)

    def _read(self, hashed: pd.DataFrame, groups: list[QuestionGroup]) -> pd.DataFrame:
        """Return a line for each question, from `known` and from the backend's stored replies to `groups`."""
        evidence = self.backend.abilities().evidence
        tables = [] if self._known is None else [self._known]
        for ask, texts, hashes in groups:
            table = tabulate(self.backend.read(ask), texts, evidence if ask.tokens else "none", self._min_k_pp_floor)
            table.index = hashes
            tables.append(table)
        if not tables:
            tables.append(tabulate([], [], "none"))
        distinct = tables[0] if len(tables) == 1 else pd.concat(tables)
        if self._keeps_answers and groups:
            # A reply with a problem may yet be asked for again, such as one that was cut off.
            is_settled = distinct["problem"].isna().to_numpy(copy=True)
            is_settled[: 0 if self._known is None else len(self._known)] = True
            self._known = distinct[is_settled]
        lines = distinct.take(distinct.index.get_indexer(hashed["question"].to_numpy()))
        lines.index = hashed.index
        for position, name in enumerate(["arm", "row_id", "question"]):
            lines.insert(position, name, hashed[name].array)
        return lines

    def _judge(self, sample: pd.DataFrame) -> None:
        """Leave SAMPLING if the stored replies to the sample show whether the model can be read."""
        if sample.empty:
            return
        as_of = moments_for(self.backend, sample, slice(None))
        ask = Ask(sample["prompt"].tolist(), tokens=False, form=sample["form"].iloc[0], as_of=as_of)
        predictions = list(self.backend.read(ask))
        if reason := readability.why_unreadable(predictions):
            self._state, self._why_stopped = _State.STOPPED, reason
        elif readability.is_readable(predictions):
            self._state = _State.ASKING

    def _fetch_sample_first(self, hashed: pd.DataFrame) -> None:
        """Fetch the sample, and then the other questions unless its replies can't be read."""
        rest, sample = hashed, readability.sample_of(hashed)
        self._judge(sample)
        if self._state is _State.SAMPLING and not sample.empty:
            self.backend.require_budget(self._asks(hashed))
            rest = hashed[~hashed["question"].isin(sample["question"])]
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
