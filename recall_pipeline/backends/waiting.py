"""Waits that log their reason, and that end when the run is cancelled."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from filelock import BaseFileLock, Timeout

from recall_pipeline.backends.progress import duration
from recall_pipeline.errors import Stopped

log = logging.getLogger(__name__)
# A wait that is shorter than this is not logged.
SECONDS_IN_SILENCE = 3.0
_SECONDS_BETWEEN_LINES = 60
# After a cancellation, a reply in flight gets this long to arrive, since it is already paid for.
GRACE_SECONDS = 2.0
TICK_SECONDS = 0.25


class Waiter:
    """Tells the threads of one piece of work when to stop, and logs what they are waiting for."""

    def __init__(self, cancelled: Callable[[], bool] = lambda: False) -> None:
        self._cancelled = cancelled
        self._ended = threading.Event()
        self._polling = threading.Lock()
        self._next_poll = 0.0
        self._abort_at = math.inf
        self._next_log_time: dict[str, float] = {}

    def finish(self) -> None:
        """Stop new requests from starting."""
        self._ended.set()

    def abandon(self) -> None:
        """Stop new requests from starting, and abort those in flight after a grace period."""
        self._abort_at = min(self._abort_at, time.monotonic() + GRACE_SECONDS)
        self._ended.set()

    @property
    def abandoned(self) -> bool:
        if time.monotonic() >= self._next_poll and self._polling.acquire(blocking=False):
            try:
                self._next_poll = time.monotonic() + 1
                if self._cancelled():
                    self.abandon()
            finally:
                self._polling.release()
        return self._abort_at < math.inf

    @property
    def out_of_grace(self) -> bool:
        return self.abandoned and time.monotonic() >= self._abort_at

    @property
    def stopped(self) -> bool:
        return self.abandoned or self._ended.is_set()

    def check(self) -> None:
        """Raise Stopped if the work has been finished or cancelled."""
        if self.stopped:
            raise Stopped("Stopped. Run again to resume; the replies so far are kept.")

    def say(self, what: str, how_long: str = "", level: int = logging.WARNING) -> None:
        """Log what is being waited for, at most once a minute for each reason."""
        now = time.monotonic()
        if now >= self._next_log_time.get(what, 0):
            self._next_log_time[what] = now + _SECONDS_BETWEEN_LINES
            log.log(level, "Waiting %sfor %s", f"{how_long} " if how_long else "", what)

    def sleep(self, seconds: float, what: str = "") -> None:
        end = time.monotonic() + seconds
        self.check()
        while (left := end - time.monotonic()) > 0:
            if what and left > SECONDS_IN_SILENCE:
                self.say(what, duration(left))
            self._ended.wait(min(left, TICK_SECONDS))
            self.check()

    @contextmanager
    def holding(self, lock: BaseFileLock, what: str) -> Iterator[None]:
        """Hold a file lock, with a wait for it that is logged and can be cancelled."""
        started = time.monotonic()
        while True:
            try:
                lock.acquire(timeout=TICK_SECONDS)
                break
            except Timeout:
                self.check()
                if time.monotonic() - started > SECONDS_IN_SILENCE:
                    self.say(what)
        try:
            yield
        finally:
            lock.release()
