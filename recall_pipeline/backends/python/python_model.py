"""A model that is the user's own Python function, such as an agent with retrieval or tools."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import repeat
from pathlib import Path

import msgspec

from recall_pipeline.backends.budget.limits import Budget
from recall_pipeline.backends.budget.spending import SpendingCounter
from recall_pipeline.backends.cache.replies import Reply, ReplyCache, key_maker
from recall_pipeline.backends.dispatch import Arrivals
from recall_pipeline.backends.parsing.forms import instructions_for
from recall_pipeline.backends.protocol import NO_REPLY, Abilities, Ask, Backend, Exchange, Prediction, Quote
from recall_pipeline.backends.python.calls import Caller, FunctionCall
from recall_pipeline.backends.python.imports import import_function
from recall_pipeline.backends.python.replies import ResultReader
from recall_pipeline.backends.waiting import Waiter
from recall_pipeline.errors import InputError, ModelError
from recall_pipeline.study.providers import PYTHON
from recall_pipeline.study.sources import Source

log = logging.getLogger(__name__)
_FAILURES_LOGGED = 3


class PythonModel(Backend):
    replies_in_text = True

    def __init__(self, source: Source, cache: Path, counter: SpendingCounter) -> None:
        self.model = source.id
        self.timezone = source.timezone
        self._source = source
        if source.code is None:
            raise InputError(
                f"{source.id!r} is a Python model, and code that an output folder names is never imported. "
                "It has no calibrator either, so call its function yourself."
            )
        self._code = source.code
        try:
            self._function = import_function(self._code)
        except InputError as error:
            raise InputError(f'model {source.id!r}: call = "{source.call}": {error}') from None
        self._revision = source.code_revision
        self.cache = ReplyCache(cache, PYTHON, source.call, self._revision)
        # It holds the revision that each model was last called with.
        self._history = ReplyCache(cache, PYTHON, "revisions")
        self._budget = Budget(counter, source)
        self._instructions = instructions_for(source)
        self._reader = ResultReader(source)
        # Why each call failed, by its key. It is not cached.
        self._failures: dict[bytes, str] = {}

    def abilities(self) -> Abilities:
        return Abilities("none", "it is a Python function", revision=self._revision, answered_as=self._source.call)

    def notice(self) -> str:
        if self._source.revision == self._revision != self._code.fingerprint:
            return f"its `revision` keeps the replies of {self._revision} whatever its source becomes"
        last = self._history.get(self.model.encode())
        if last is None or last.body.decode() == self._revision:
            return ""
        return (
            "its source or its revision has changed, so its earlier replies are not used. If the change can't alter "
            f'an answer, keep them with revision = "{last.body.decode()}"'
        )

    def _keys(self, ask: Ask) -> list[bytes]:
        key_of = key_maker(self._instructions[ask.form])
        moments = ask.as_of or repeat(None)
        return [
            key_of(f"{as_of.isoformat() if as_of else ''}\n{prompt}")
            for prompt, as_of in zip(ask.prompts, moments, strict=False)
        ]

    def _missing(self, asks: Sequence[Ask]) -> list[FunctionCall]:
        """Return the distinct calls that have no stored reply."""
        wanted = {}
        for ask in asks:
            if ask.answers:
                instruction = self._instructions[ask.form]
                for key, prompt, as_of in zip(self._keys(ask), ask.prompts, ask.as_of or repeat(None), strict=False):
                    wanted[key] = FunctionCall(key, prompt, instruction, as_of, is_forecast=ask.form == "direction")
        absent = self.cache.absent(wanted)
        return [call for key, call in wanted.items() if key in absent]

    def quote(self, asks: Sequence[Ask]) -> Quote:
        """Count the calls, and time them by the latest stored ones. Nothing is called."""
        calls = len(self._missing(asks))
        seconds = calls * (self.cache.recent_seconds() or 0) / self._source.python_limits.max_concurrency
        return Quote(calls, seconds)

    def require_budget(self, asks: Sequence[Ask]) -> None:
        self._budget.require(len(self._missing(asks)))

    def fetch(self, asks: Sequence[Ask]) -> None:
        calls = self._missing(asks)
        if not calls:
            return
        with self.cache.fetch_lock(self.cancelled, self.urgent):
            absent = self.cache.absent(call.key for call in calls)  # Another run may have made some meanwhile.
            calls = [call for call in calls if call.key in absent]
            self._budget.take_calls(len(calls))
            self._record_revision()
            caller = Caller(self.model, self._code, self.cache, calls, Waiter(self.cancelled), Arrivals(self.on_stored))
            try:
                caller.call_all(self._function, self._source.python_limits.max_concurrency)
            finally:
                self._budget.return_calls(len(calls) - caller.queue.taken)
        self._failures |= caller.failures
        self._report_failures(caller, len(calls))

    def _record_revision(self) -> None:
        if notice := self.notice():
            log.warning("%s: %s.", self.model, notice)
        self._history.put([(self.model.encode(), Reply(self._revision.encode()))], replace=True)

    def _report_failures(self, caller: Caller, calls: int) -> None:
        problems = Counter(caller.failures.values()).most_common(_FAILURES_LOGGED)
        if caller.failed_forecasts and not caller.has_ever_answered:
            raise ModelError(f"{self._source.call} failed on every call: {problems[0][0]}.")
        for problem, count in problems:
            log.warning("%s: on %d of %d calls, %s.", self.model, count, calls, problem)

    def read(self, ask: Ask) -> Iterator[Prediction]:
        if not ask.answers:
            yield from (Prediction(problem="the model gives no log-probabilities") for _ in ask.prompts)
            return
        keys = self._keys(ask)
        for key, reply in zip(keys, self.cache.replies(keys), strict=True):
            if reply is not None:
                yield self._reader.prediction(reply.body, ask.form)
            elif key in self._failures:
                yield Prediction(problem=self._failures[key], status="failed")
            else:
                yield Prediction(problem=NO_REPLY, status="missing")

    def exchanges(self, ask: Ask) -> list[Exchange]:
        key, as_of = self._keys(ask)[0], ask.as_of[0] if ask.as_of else None
        reply = self.cache.get(key)
        if reply is None:
            return []
        call = FunctionCall(key, ask.prompts[0], self._instructions[ask.form], as_of, is_forecast=True)
        return [Exchange({"prompt": call.text, "as_of": as_of and as_of.isoformat()}, msgspec.json.decode(reply.body))]
