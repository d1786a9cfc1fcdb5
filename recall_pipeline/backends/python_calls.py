"""Call a user's function, whether it is plain or async, and whether or not the caller has an event loop."""

import asyncio
import inspect
import os
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import wait
from functools import cache
from typing import Any

from recall_pipeline.backends.hosted.dispatch import run_in_threads
from recall_pipeline.backends.waiting import TICK_SECONDS, Waiter
from recall_pipeline.errors import Stopped

_starting = threading.Lock()


@cache
def _event_loop(process_id: int) -> asyncio.AbstractEventLoop:
    """Start this process's loop. It is never replaced, since an async client is tied to the loop of its first use."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


async def _outcome(awaitable: Awaitable[Any]) -> Any:
    try:
        return await awaitable
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        return error


def outcome_of(call: Callable[[], Any], waiter: Waiter) -> Any:
    """Return the call's result, after awaiting it if need be, or else the exception that it raised."""
    try:
        result = call()
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        return error
    if not inspect.isawaitable(result):
        return result
    with _starting:
        loop = _event_loop(os.getpid())
    future = asyncio.run_coroutine_threadsafe(_outcome(result), loop)
    try:
        while not wait([future], TICK_SECONDS).done:
            if waiter.out_of_grace:
                raise Stopped("Stopped. Run again to resume; the replies so far are kept.")
        return future.result()
    finally:
        future.cancel()


def run_workers(work: Callable[[], None], count: int, waiter: Waiter) -> None:
    """Run `work` `count` times at once.

    One alone runs in the caller's thread, which is where the module made any objects that are tied to a thread, such
    as an SQLite connection. But a thread with a running loop, as in a notebook, would refuse `asyncio.run`.
    """
    if count == 1 and not _has_running_loop():
        work()
    else:
        run_in_threads(work, count, waiter)


def _has_running_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
