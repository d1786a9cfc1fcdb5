"""A model that is the user's own Python function, such as an agent with retrieval or tools."""

import datetime as dt
import logging
import threading
import time
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from itertools import repeat
from pathlib import Path
from typing import NamedTuple

from recall_pipeline.backends.cache import Reply, ReplyCache, key_maker
from recall_pipeline.backends.hosted.budget import Budget
from recall_pipeline.backends.hosted.parsers import instructions_for
from recall_pipeline.backends.hosted.spending import SpendingCounter
from recall_pipeline.backends.progress import Progress
from recall_pipeline.backends.protocol import NO_REPLY, Abilities, Ask, Backend, Prediction, Quote
from recall_pipeline.backends.python_calls import outcome_of, run_workers
from recall_pipeline.backends.python_imports import ModuleSet, describe_exception, import_function
from recall_pipeline.backends.python_replies import ReplyReader, keys_in_environment, stored_form
from recall_pipeline.backends.waiting import Waiter
from recall_pipeline.errors import InputError, ModelError
from recall_pipeline.study.providers import PYTHON
from recall_pipeline.study.sources import Source
from recall_pipeline.text import printable

log = logging.getLogger(__name__)
# A commit takes longer than a quick function, so replies are stored once this much of its time has gone into them.
_UNSTORED_SECONDS = 0.05
# A function that has never answered is given up after this many failed forecasts.
_FAILURES_TO_GIVE_UP = 40
_FAILURES_LOGGED = 3


class _Call(NamedTuple):
    prompt: str
    instruction: str
    as_of: dt.datetime | None
    is_forecast: bool

    @property
    def text(self) -> str:
        return f"{self.prompt}\n\n{self.instruction}" if self.instruction else self.prompt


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
        self._reader = ReplyReader(source)
        # Why each call failed, by its key. It is never stored.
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

    def _missing(self, asks: Sequence[Ask]) -> dict[bytes, _Call]:
        """Return the calls that have no stored reply, by key."""
        wanted = {}
        for ask in asks:
            if ask.answers:
                for key, prompt, as_of in zip(self._keys(ask), ask.prompts, ask.as_of or repeat(None), strict=False):
                    wanted[key] = _Call(prompt, self._instructions[ask.form], as_of, ask.form == "direction")
        absent = self.cache.absent(wanted)
        return {key: call for key, call in wanted.items() if key in absent}

    def quote(self, asks: Sequence[Ask]) -> Quote:
        """Count the calls, and time them by the latest stored ones. Nothing is called."""
        calls = len(self._missing(asks))
        seconds = calls * (self.cache.recent_seconds() or 0) / self._source.python_limits.max_concurrency
        return Quote(calls, seconds)

    def require_budget(self, asks: Sequence[Ask]) -> None:
        self._budget.require(len(self._missing(asks)))

    def fetch(self, asks: Sequence[Ask]) -> None:
        if not self._missing(asks):
            return
        with self.cache.fetch_lock(self.cancelled, self.urgent):
            calls = self._missing(asks)
            self._budget.take_calls(len(calls))
            self._record_revision()
            work = _Work(self, calls)
            try:
                with ModuleSet.of(self._code).active():
                    run_workers(work.run, self._source.python_limits.max_concurrency, work.waiter)
            finally:
                self._budget.return_calls(len(work.pending))
                work.store()
        self._report_failures(calls, work)

    def _record_revision(self) -> None:
        if notice := self.notice():
            log.warning("%s: %s.", self.model, notice)
        self._history.put([(self.model.encode(), Reply(self._revision.encode()))], replace=True)

    def call(self, key: bytes, call: _Call, waiter: Waiter, secrets: Sequence[str]) -> Reply | None:
        """Call the function once. Return its reply, or None after noting why there is none."""
        started = time.monotonic()
        result = outcome_of(lambda: self._function(call.text, call.as_of), waiter)
        body = stored_form(result, secrets)
        if body is not None:
            return Reply(body, seconds=time.monotonic() - started)
        if isinstance(result, BaseException):
            problem = f"it raised {describe_exception(result, self._code)}"
        else:
            problem = f"it returned a {type(result).__name__}, and not text or a number"
        self._failures[key] = printable(problem)
        return None

    def _report_failures(self, calls: dict[bytes, _Call], work: "_Work") -> None:
        problems = Counter(self._failures[key] for key in work.failed).most_common(_FAILURES_LOGGED)
        if work.failed_forecasts and not work.has_ever_answered:
            raise ModelError(
                f"{self._source.call} failed on every call: {problems[0][0]}. An exception's message is not shown, "
                "since it may hold a key. Call the function yourself to see it."
            )
        for problem, count in problems:
            log.warning("%s: on %d of %d calls, %s.", self.model, count, len(calls), problem)

    def read(self, ask: Ask) -> Iterator[Prediction]:
        if not ask.answers:
            yield from (Prediction(problem="the model gives no log-probabilities") for _ in ask.prompts)
            return
        keys = self._keys(ask)
        for key, reply in zip(keys, self.cache.replies(keys), strict=True):
            if reply is None:
                yield Prediction(problem=self._failures.get(key, NO_REPLY), refused=True)
            else:
                yield self._reader.prediction(reply.body, ask.form)


class _Work:
    """The calls of one `fetch`, which its workers share, and the replies that are not yet stored."""

    def __init__(self, model: PythonModel, calls: dict[bytes, _Call]) -> None:
        self._model = model
        self.pending = deque(calls.items())
        self.waiter = Waiter(model.cancelled)
        self.failed: list[bytes] = []
        self.failed_forecasts = 0
        self.has_ever_answered = model.cache.recent_seconds() is not None
        self._progress = Progress(model.model, len(calls), "calls")
        self._secrets = keys_in_environment()
        self._lock = threading.Lock()
        self._unstored: list[tuple[bytes, Reply]] = []
        self._unstored_seconds = 0.0

    def run(self) -> None:
        while self.has_ever_answered or self.failed_forecasts < _FAILURES_TO_GIVE_UP:
            self.waiter.check()
            with self._lock:
                if not self.pending:
                    return
                key, call = self.pending.popleft()
            self._note(key, call, self._model.call(key, call, self.waiter, self._secrets))
            if self._unstored_seconds >= _UNSTORED_SECONDS:
                self.store()

    def _note(self, key: bytes, call: _Call, reply: Reply | None) -> None:
        with self._lock:
            self._progress.advance()
            if reply is None:
                self.failed.append(key)
                if call.is_forecast:
                    self.failed_forecasts += 1
            else:
                self.has_ever_answered = True
                self._unstored.append((key, reply))
                self._unstored_seconds += reply.seconds

    def store(self) -> None:
        with self._lock:
            replies = self._unstored
            self._unstored = []
            self._unstored_seconds = 0.0
        if replies:
            self._model.cache.put(replies)
