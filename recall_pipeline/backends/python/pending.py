"""The calls that a Python model has yet to make: hand them out to its workers, and store what comes back."""

import datetime as dt
import threading
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from recall_pipeline.backends.cache.replies import Reply, ReplyCache
from recall_pipeline.backends.progress import Progress
from recall_pipeline.backends.python.imports import describe_exception
from recall_pipeline.backends.python.replies import keys_in_environment, stored_form
from recall_pipeline.backends.waiting import Waiter
from recall_pipeline.errors import Stopped
from recall_pipeline.study.python_code import PythonCode
from recall_pipeline.text import printable

# A commit takes longer than a quick function, so replies are stored once this much of its time has gone into them.
_UNSTORED_SECONDS = 0.05
# A function that has never answered is given up after this many failed forecasts.
_FAILURES_TO_GIVE_UP = 40


class Call(NamedTuple):
    key: bytes
    prompt: str
    instruction: str
    as_of: dt.datetime | None
    is_forecast: bool

    @property
    def text(self) -> str:
        return f"{self.prompt}\n\n{self.instruction}" if self.instruction else self.prompt


class PendingCalls:
    """`failures` says why each call that failed did, by its key."""

    def __init__(self, model: str, code: PythonCode, cache: ReplyCache, calls: Sequence[Call], waiter: Waiter) -> None:
        self.waiter = waiter
        self.failures: dict[bytes, str] = {}
        self.failed_forecasts = 0
        self.has_ever_answered = cache.recent_seconds() is not None
        self._code = code
        self._cache = cache
        self._calls = deque(calls)
        self._progress = Progress(model, len(calls), "calls")
        self._api_keys = keys_in_environment()
        self._lock = threading.Lock()
        self._unstored: list[tuple[bytes, Reply]] = []
        self._unstored_seconds = 0.0

    @property
    def unstarted(self) -> int:
        return len(self._calls)

    def take(self) -> Call | None:
        """Return the next call, or None if there is none, the run has been stopped or the function is given up."""
        if self.failed_forecasts >= _FAILURES_TO_GIVE_UP and not self.has_ever_answered:
            return None
        try:
            self.waiter.check()
            return self._calls.popleft()
        except (Stopped, IndexError):
            return None

    def finish(self, call: Call, result: object, seconds: float) -> None:
        """Take what a call returned, or the exception that it raised."""
        body = stored_form(result, self._api_keys)
        with self._lock:
            self._progress.advance()
            if body is None:
                self.failures[call.key] = printable(self._problem(result))
                if call.is_forecast:
                    self.failed_forecasts += 1
            else:
                self.has_ever_answered = True
                self._unstored.append((call.key, Reply(body, seconds=seconds)))
            self._unstored_seconds += seconds
        if self._unstored_seconds >= _UNSTORED_SECONDS:
            self.store()

    def _problem(self, result: object) -> str:
        if isinstance(result, BaseException):
            return f"it raised {describe_exception(result, self._code)}"
        return f"it returned a {type(result).__name__}, and not text or a number"

    def store(self) -> None:
        """Store the replies that have come since the last time."""
        with self._lock:
            replies = self._unstored
            self._unstored = []
            self._unstored_seconds = 0.0
        if replies:
            self._cache.put(replies)
