"""Call a user's function, whether it is plain or async, and whether or not the caller has an event loop."""

import asyncio
import inspect
import os
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import wait
from functools import cache, partial
from typing import Any

from recall_pipeline.backends.hosted.dispatch import run_in_threads
from recall_pipeline.backends.python.pending import PendingCalls
from recall_pipeline.backends.waiting import TICK_SECONDS, Waiter

# What a call may raise at the cost of only its own row.
_FAILURES = (Exception, SystemExit, asyncio.CancelledError)
_starting = threading.Lock()


@cache
def _event_loop(process_id: int) -> asyncio.AbstractEventLoop:
    """Start this process's loop. It is never replaced, since an async client is tied to the loop of its first use."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


def call_all(function: Callable[..., Any], queue: PendingCalls, at_once: int) -> None:
    """Make the queue's calls, and give it each result, or the exception that was raised in its place."""
    waiter = queue.waiter
    if inspect.iscoroutinefunction(function):
        run_in_threads(lambda: _await_on_loop(_work_in_tasks(function, queue, at_once), waiter), 1, waiter)
    elif at_once == 1 and not _has_running_loop():
        # The module may have made objects that are tied to this thread, such as an SQLite connection. But a thread
        # with a running loop, as in a notebook, would refuse the function's own `asyncio.run`.
        _work(function, queue)
    else:
        run_in_threads(partial(_work, function, queue), at_once, waiter)
    waiter.check()


def _work(function: Callable[..., Any], queue: PendingCalls) -> None:
    while call := queue.take():
        started = time.monotonic()
        try:
            result = function(call.text, call.as_of)
        except _FAILURES as error:
            result = error
        # A lambda or a decorator may hide an async function.
        if inspect.isawaitable(result):
            result = _await_on_loop(_outcome(result), queue.waiter)
        queue.finish(call, result, time.monotonic() - started)


async def _work_in_tasks(function: Callable[..., Any], queue: PendingCalls, count: int) -> None:
    async def work() -> None:
        while call := queue.take():
            started = time.monotonic()
            try:
                result = await function(call.text, call.as_of)
            except _FAILURES as error:
                result = error
            queue.finish(call, result, time.monotonic() - started)

    await asyncio.gather(*(work() for _ in range(count)))


async def _outcome(awaitable: Awaitable[Any]) -> Any:
    try:
        return await awaitable
    except _FAILURES as error:
        return error


def _await_on_loop(coroutine: Coroutine[Any, Any, Any], waiter: Waiter) -> Any:
    """Return the coroutine's result. If the run is cancelled, so is the coroutine, after a grace period."""
    with _starting:
        loop = _event_loop(os.getpid())
    future = asyncio.run_coroutine_threadsafe(coroutine, loop)
    while not wait([future], TICK_SECONDS).done:
        if waiter.out_of_grace:
            future.cancel()
            waiter.check()
    return future.result()


def _has_running_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
