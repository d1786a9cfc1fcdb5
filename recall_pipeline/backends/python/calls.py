"""Call a user's function, whether it is plain or async, and store what comes back."""

import asyncio
import datetime as dt
import inspect
import os
import threading
import time
from collections.abc import Awaitable, Coroutine, Sequence
from concurrent.futures import wait
from functools import cache
from typing import Any, NamedTuple

from recall_pipeline.backends.cache.replies import Reply, ReplyCache
from recall_pipeline.backends.dispatch import Arrivals, CallQueue, run_in_threads, start_thread
from recall_pipeline.backends.progress import Progress
from recall_pipeline.backends.python.imports import Function, ModuleSet, describe_exception
from recall_pipeline.backends.python.replies import stored_form
from recall_pipeline.backends.redaction import keys_in_environment
from recall_pipeline.backends.waiting import TICK_SECONDS, Waiter
from recall_pipeline.study.python_code import PythonCode
from recall_pipeline.text import printable

# What a call may raise at the cost of only its own row.
_FAILURES = (Exception, SystemExit, asyncio.CancelledError)
# A commit takes longer than a quick function, so replies are stored once this much of its time has gone into them.
_UNSTORED_SECONDS = 0.05
# A function that has never answered is given up after this many failed forecasts.
_FAILURES_TO_GIVE_UP = 40
_starting = threading.Lock()


class FunctionCall(NamedTuple):
    key: bytes
    prompt: str
    instruction: str
    as_of: dt.datetime | None
    is_forecast: bool

    @property
    def text(self) -> str:
        return f"{self.prompt}\n\n{self.instruction}" if self.instruction else self.prompt


class Caller:
    """Makes the calls of one `fetch`. `failures` says why each call that failed did, by its key."""

    def __init__(
        self,
        model: str,
        code: PythonCode,
        cache: ReplyCache,
        calls: Sequence[FunctionCall],
        waiter: Waiter,
        arrivals: Arrivals,
    ) -> None:
        self.failures: dict[bytes, str] = {}
        self.failed_forecasts = 0
        self.has_ever_answered = cache.recent_seconds() is not None
        self.queue = CallQueue(([call] for call in calls), waiter)
        self._code = code
        self._cache = cache
        self._waiter = waiter
        self._arrivals = arrivals
        self._progress = Progress(model, len(calls), "calls")
        self._api_keys = keys_in_environment()
        self._lock = threading.Lock()
        self._unstored: list[tuple[FunctionCall, Reply]] = []
        self._unstored_seconds = 0.0

    def call_all(self, function: Function, at_once: int) -> None:
        """Make the calls. None is made in the calling thread, which must stay free to abandon one that hangs."""
        modules = ModuleSet.of(self._code)
        with modules.active(self._waiter):
            if inspect.iscoroutinefunction(function):
                run_in_threads(
                    lambda: self._await(self._work_in_tasks(function, at_once)), 1, self._waiter, self._report
                )
            else:
                start = modules.start_in_own_thread if at_once == 1 else start_thread
                run_in_threads(lambda: self._work(function), at_once, self._waiter, self._report, start)

    def _take(self) -> FunctionCall | None:
        is_given_up = self.failed_forecasts >= _FAILURES_TO_GIVE_UP and not self.has_ever_answered
        return None if is_given_up else self.queue.take()

    def _work(self, function: Function) -> None:
        while call := self._take():
            started = time.monotonic()
            try:
                result = function(call.text, call.as_of)
            except _FAILURES as error:
                result = error
            # A lambda or a decorator may hide an async function.
            if inspect.isawaitable(result):
                result = self._await(_outcome(result))
            self._finish(call, result, time.monotonic() - started)

    async def _work_in_tasks(self, function: Function, count: int) -> None:
        async def work() -> None:
            while call := self._take():
                started = time.monotonic()
                try:
                    result = await function(call.text, call.as_of)
                except _FAILURES as error:
                    result = error
                self._finish(call, result, time.monotonic() - started)

        await asyncio.gather(*(work() for _ in range(count)))

    def _await(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        """Return the coroutine's result. If the run is cancelled, so is the coroutine, after a grace period."""
        with _starting:
            loop = _event_loop(os.getpid())
        future = asyncio.run_coroutine_threadsafe(coroutine, loop)
        while not wait([future], TICK_SECONDS).done:
            if self._waiter.out_of_grace:
                future.cancel()
                self._waiter.check()
        return future.result()

    def _finish(self, call: FunctionCall, result: object, seconds: float) -> None:
        """Take what a call returned, or the exception that it raised."""
        # The function may have set a key only now, as `load_dotenv` does.
        self._api_keys = self._api_keys | keys_in_environment()
        body = stored_form(result, self._api_keys)
        with self._lock:
            self._progress.advance()
            if body is None:
                self.failures[call.key] = printable(self._problem(result))
                if call.is_forecast:
                    self.failed_forecasts += 1
            else:
                self.has_ever_answered = True
                self._unstored.append((call, Reply(body, seconds=seconds)))
            self._unstored_seconds += seconds
        self.queue.finish(call)
        if self._unstored_seconds >= _UNSTORED_SECONDS:
            self._store()

    def _problem(self, result: object) -> str:
        if isinstance(result, BaseException):
            return f"it raised {describe_exception(result, self._code, self._api_keys)}"
        return f"it returned a {type(result).__name__}, which holds no text or number to read"

    def _store(self) -> None:
        """Store the replies that have come since the last time."""
        with self._lock:
            replies = self._unstored
            self._unstored = []
            self._unstored_seconds = 0.0
        if replies:
            self._cache.put((call.key, reply) for call, reply in replies)
            self._arrivals.add(call.prompt for call, _ in replies)

    def _report(self) -> None:
        self._store()
        self._arrivals.report()


@cache
def _event_loop(process_id: int) -> asyncio.AbstractEventLoop:
    """Start this process's loop. It is never replaced, since an async client is tied to the loop of its first use."""
    loop = asyncio.new_event_loop()
    start_thread(loop.run_forever)
    return loop


async def _outcome(awaitable: Awaitable[Any]) -> Any:
    try:
        return await awaitable
    except _FAILURES as error:
        return error
