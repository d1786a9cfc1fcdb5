"""Enforce a provider's rate and concurrency limits, through locked files so that they hold across processes."""

import os
import random
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import Timeout

from recall_pipeline.backends.request_lock import request_lock
from recall_pipeline.backends.waiting import SECONDS_IN_SILENCE, Waiter
from recall_pipeline.store import digest
from recall_pipeline.study.providers import Provider

MAX_PAUSE_SECONDS = 600
# Requests don't arrive exactly as evenly as they leave.
_RATE_MARGIN = 1.02
# How much of an interval a late start may win back from the next one.
_CATCH_UP = 0.2
_WIDTH = 24


def seconds_between_calls(provider: Provider) -> float:
    return 60 / provider.requests_per_minute * _RATE_MARGIN


# The slots that this process holds. Models that are asked side by side wait for each other, which is no news.
_HELD_HERE: set[Path] = set()


class SharedNumber:
    """A number in a file. It is overwritten in place at a fixed width, so a kill can't leave half of it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.lock_path = path.with_name(f"{path.name}.lock")

    def get(self) -> float:
        try:
            with self._path.open("rb", buffering=0) as file:
                return float(file.read(_WIDTH) or 0)
        except FileNotFoundError:
            return 0.0

    def set(self, value: float) -> None:
        with open(os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o666), "wb", buffering=0) as file:
            file.write(b"%*.6f" % (_WIDTH, value))


class RateLimiter:
    def __init__(self, folder: Path, provider: Provider, waiter: Waiter) -> None:
        self._folder = folder / digest(provider.base_url)[:32]
        self._next_start = SharedNumber(self._folder / "next-start")
        self._slots = provider.max_concurrency
        self._start_lock = threading.Lock()
        self._waiter = waiter
        self._address = provider.base_url
        self._thread_state = threading.local()
        self._slot_paths = [self._folder / f"slot-{slot}.lock" for slot in range(self._slots)]
        self.interval = seconds_between_calls(provider)

    def pause(self, seconds: float) -> None:
        """Hold back every run that uses this provider."""
        with request_lock(self._next_start.lock_path):
            self._next_start.set(max(self._next_start.get(), time.time() + seconds))

    @contextmanager
    def acquire(self) -> Iterator[None]:
        """Wait until both limits allow a request, and hold a concurrency slot while the block runs."""
        with self._slot():
            with self._start_lock:
                self._waiter.check()
                while (wait := self._claim_start()) > 0:
                    self._waiter.sleep(wait, f"the rate limit at {self._address}")
            yield

    def _claim_start(self) -> float:
        """Claim the next start time and return 0 if it is due. Otherwise return the seconds until it is."""
        with request_lock(self._next_start.lock_path):
            due = self._next_start.get()
            now = time.time()
            # A start that is further off than any pause comes from a clock that was since set back.
            if now < due <= now + MAX_PAUSE_SECONDS + self.interval:
                return due - now
            start = max(min(due, now), now - _CATCH_UP * self.interval)
            self._next_start.set(start + self.interval)
        return 0

    @contextmanager
    def _slot(self) -> Iterator[None]:
        # A thread tries its last slot first, which is nearly always free.
        first = getattr(self._thread_state, "slot", random.randrange(self._slots))
        started = time.monotonic()
        while True:
            for step in range(self._slots):
                self._thread_state.slot = (first + step) % self._slots
                with ExitStack() as held:
                    try:
                        held.enter_context(request_lock(self._slot_paths[self._thread_state.slot], blocking=False))
                    except Timeout:
                        continue
                    _HELD_HERE.add(self._slot_paths[self._thread_state.slot])
                    held.callback(_HELD_HERE.discard, self._slot_paths[self._thread_state.slot])
                    yield
                return
            self._waiter.sleep(0.05)
            if time.monotonic() - started > SECONDS_IN_SILENCE and _HELD_HERE.isdisjoint(self._slot_paths):
                self._waiter.say(f"other runs, which fill max_concurrency at {self._address}")
