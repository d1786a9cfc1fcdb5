"""Put questions to a backend, and read its replies into a table. The assets, Guard and the library all do so here."""

import datetime as dt
import logging
from collections import defaultdict
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from recall_pipeline.asking import readability
from recall_pipeline.asking.answer_table import ANSWER_COLUMNS, tabulate
from recall_pipeline.asking.questions import CHOICES
from recall_pipeline.backends.protocol import Ask, Backend, Form
from recall_pipeline.errors import Incomplete
from recall_pipeline.mia.features import MIN_K_PP_FLOOR
from recall_pipeline.tables.zones import entries_in_utc

log = logging.getLogger(__name__)
# The columns that say what is asked. Their hash is the stored column `question`.
_WORDING = ["prompt", "text", "answers", "tokens", "form"]


class _Batch(NamedTuple):
    """Questions that a backend can be asked together, with each one's scored text and hash."""

    ask: Ask
    texts: list[str]
    hashes: np.ndarray


def in_template(questions: pd.DataFrame, template: str | None) -> pd.DataFrame:
    """Return the questions in a model's template, of which only the user's prompt is scored.

    The tests of memory keep their own wording.
    """
    if not template:
        return questions
    is_forecast = ~questions["arm"].isin(["recall", *CHOICES])
    prompts = questions["prompt"]
    return questions.assign(
        prompt=prompts.mask(is_forecast, [template.format(prompt=prompt) for prompt in prompts.tolist()]),
        text=questions["text"].mask(is_forecast & (questions["text"] == ""), prompts),
    )


def _moments(questions: pd.DataFrame, timezone: str) -> np.ndarray:
    """Return when each question is asked, in UTC, or NaT if it has no date or hides it."""
    deadlines = questions["deadline"].fillna(pd.Timestamp.max.floor("s"))
    return entries_in_utc(questions.assign(deadline=deadlines), timezone)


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
        self._needs_sample = stop_if_unreadable and backend.replies_in_text
        self._why_unreadable: str | None = None

    def asks(self, questions: pd.DataFrame) -> list[Ask]:
        """Return what `answers` would request of the backend for these questions."""
        hashed = self._hashed(questions)
        self._judge_readability(hashed)
        return [] if self._why_unreadable else self._asks(hashed)

    def answers(self, questions: pd.DataFrame, fetch: bool = True) -> pd.DataFrame:
        """Return a line for each question, in their order. Without `fetch`, only stored replies are read."""
        hashed = self._hashed(questions)
        batches = self._batches(hashed)
        was_stopped = self._why_unreadable is not None
        if fetch and self._needs_sample:
            self._fetch_sample_first(hashed)
        elif fetch and not was_stopped:
            self._fetch([batch.ask for batch in batches])
        lines = self._read(hashed, batches)
        if self._why_unreadable:
            unasked = lines["status"] == "missing"
            lines.loc[unasked, "problem"] = f"not asked, as {self._why_unreadable}"
            lines.loc[unasked, "status"] = "skipped"
            if unasked.any() and not was_stopped:
                log.warning(
                    "%s is asked nothing more, as %s. Adjust answers.instruction, the answer words or its max_tokens.",
                    self.backend.model,
                    self._why_unreadable,
                )
        return lines

    def _hashed(self, questions: pd.DataFrame) -> pd.DataFrame:
        """Return the questions as this model is asked them, with the hash of each in `question`."""
        questions = in_template(questions, self.backend.prompt_template)
        wording = _WORDING
        if self.backend.timezone:
            # The same prompt at another moment is another question.
            questions = questions.assign(as_of=_moments(questions, self.backend.timezone))
            wording = [*_WORDING, "as_of"]
        return questions.assign(question=pd.util.hash_pandas_object(questions[wording], index=False, categorize=False))

    def _as_of(self, hashed: pd.DataFrame, positions: list[int] | slice) -> list[dt.datetime | None] | None:
        """Return the moments of these questions, if the backend takes them."""
        if not self.backend.timezone:
            return None
        codes, distinct = pd.factorize(hashed["as_of"].to_numpy()[positions])
        zoned = pd.DatetimeIndex(distinct, tz="UTC").tz_convert(ZoneInfo(self.backend.timezone))
        moments = [*zoned.to_pydatetime(), None]  # A blank has the code -1.
        return [moments[code] for code in codes.tolist()]

    def _batches(self, hashed: pd.DataFrame) -> list[_Batch]:
        """Return each distinct question that `known` doesn't answer, grouped by what it needs of the backend."""
        if self._known is not None:
            hashed = hashed[~hashed["question"].isin(self._known.index)]
        hashes = hashed["question"].to_numpy()
        prompts, texts, answers, tokens, forms = (hashed[name].tolist() for name in _WORDING)
        # The table has one name for both, which is in its stored hashes, but only a forecast is given on a scale.
        forms = [
            "past direction" if arm == "recall" and form == "direction" else form
            for arm, form in zip(hashed["arm"].tolist(), forms, strict=True)
        ]
        _, first_positions = np.unique(hashes, return_index=True)
        # Not pandas' groupby, whose overhead would slow Guard on a single prompt.
        groups: dict[tuple[bool, bool, Form], list[int]] = defaultdict(list)
        for position in np.sort(first_positions).tolist():
            groups[answers[position], tokens[position], forms[position]].append(position)
        batches = []
        for needs, positions in groups.items():
            ask = Ask([prompts[n] for n in positions], *needs, self._as_of(hashed, positions))
            batches.append(_Batch(ask, [texts[n] for n in positions], hashes[positions]))
        return batches

    def _asks(self, hashed: pd.DataFrame) -> list[Ask]:
        return [batch.ask for batch in self._batches(hashed)]

    def _fetch(self, asks: list[Ask]) -> None:
        if asks:
            self.backend.fetch(asks)

    def _read(self, hashed: pd.DataFrame, batches: list[_Batch]) -> pd.DataFrame:
        """Return a line for each question, from `known` and from the backend's stored replies to `batches`."""
        evidence = self.backend.abilities().evidence
        tables = [] if self._known is None else [self._known]
        for ask, texts, hashes in batches:
            table = tabulate(self.backend.read(ask), texts, evidence if ask.tokens else "none", self._min_k_pp_floor)
            table.index = hashes
            tables.append(table)
        if not tables:
            tables.append(tabulate([], [], "none"))
        distinct = tables[0] if len(tables) == 1 else pd.concat(tables)
        if self._keeps_answers and batches:
            # A reply with a problem may yet be asked for again, such as one that was cut off.
            is_settled = distinct["problem"].isna().to_numpy(copy=True)
            is_settled[: 0 if self._known is None else len(self._known)] = True
            self._known = distinct[is_settled]
        lines = distinct.take(distinct.index.get_indexer(hashed["question"].to_numpy()))
        lines.index = hashed.index
        for position, name in enumerate(["arm", "row_id", "question"]):
            lines.insert(position, name, hashed[name].array)
        return lines

    def _judge_readability(self, hashed: pd.DataFrame) -> pd.DataFrame:
        """Judge the model by its stored replies to the sample. Return the sample if they don't settle it yet."""
        if not self._needs_sample:
            return hashed.head(0)
        sample = readability.sample_of(hashed)
        if sample.empty:
            return sample
        as_of = self._as_of(sample, slice(None))
        ask = Ask(sample["prompt"].tolist(), tokens=False, form=sample["form"].iloc[0], as_of=as_of)
        predictions = list(self.backend.read(ask))
        self._why_unreadable = readability.why_unreadable(predictions)
        self._needs_sample = not (self._why_unreadable or readability.is_readable(predictions))
        return sample if self._needs_sample else sample.head(0)

    def _fetch_sample_first(self, hashed: pd.DataFrame) -> None:
        """Fetch the sample, and then the other questions unless its replies can't be read."""
        rest = hashed
        sample = self._judge_readability(hashed)
        if not sample.empty:
            self.backend.require_budget(self._asks(hashed))
            rest = hashed[~hashed["question"].isin(sample["question"])]
            try:
                self._fetch(self._asks(sample))
            except Incomplete as error:
                self._judge_readability(hashed)
                if not self._why_unreadable:
                    raise self._fetch_despite(error, rest) from None
            self._judge_readability(hashed)
        if not self._why_unreadable:
            self._fetch(self._asks(rest))

    def _fetch_despite(self, sample_error: Incomplete, rest: pd.DataFrame) -> Incomplete:
        """Fetch the rest if the model has proved readable, and return one error for the sample and the rest.

        A few requests of the sample that keep failing should hold up no others.
        """
        asks = self._asks(rest)
        total = self.backend.quote(asks).calls
        lacking = total
        if not self._needs_sample:
            try:
                self._fetch(asks)
                lacking = 0
            except Incomplete as error:
                lacking = error.lacking
        return Incomplete(sample_error.lacking + lacking, sample_error.total + total, sample_error.cause)
