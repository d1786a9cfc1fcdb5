"""Enforce a provider's rate and concurrency limits, through locked files so that they hold across processes."""

import random
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import Timeout

from recall_pipeline.backends.locks import RequestLock, SharedRecord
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


def _time_in(record: bytearray) -> float:
    return float(record.strip(b"\0") or 0)


def _as_record(moment: float) -> bytes:
    return b"%*.6f" % (_WIDTH, moment)


class RateLimiter:
    def __init__(self, folder: Path, provider: Provider, waiter: Waiter) -> None:
        self._folder = folder / digest(provider.base_url)[:32]
        self._next_start = SharedRecord(self._folder / "next-start.lock", self._folder / "next-start", _WIDTH)
        self._start_lock = threading.Lock()
        self._waiter = waiter
        self._address = provider.base_url
        self._thread_state = threading.local()
        self._slot_paths = [self._folder / f"slot-{slot}.lock" for slot in range(provider.max_concurrency)]
        self.interval = seconds_between_calls(provider)

    def pause(self, seconds: float) -> None:
        """Hold back every run that uses this provider."""
        with self._next_start.locked() as record:
            record[:] = _as_record(max(_time_in(record), time.time() + seconds))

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
        with self._next_start.locked() as record:
            due = _time_in(record)
            now = time.time()
            # A start that is further off than any pause comes from a clock that was since set back.
            if now < due <= now + MAX_PAUSE_SECONDS + self.interval:
                return due - now
            start = max(min(due, now), now - _CATCH_UP * self.interval)
            record[:] = _as_record(start + self.interval)
        return 0

    @contextmanager
    def _slot(self) -> Iterator[None]:
        started = time.monotonic()
        while True:
            for lock in self._slots_to_try():
                with ExitStack() as held:
                    try:
                        held.enter_context(lock.held(blocking=False))
                    except Timeout:
                        continue
                    self._thread_state.last_slot = lock
                    _HELD_HERE.add(lock.path)
                    held.callback(_HELD_HERE.discard, lock.path)
                    yield
                return
            self._waiter.sleep(0.05)
            if time.monotonic() - started > SECONDS_IN_SILENCE and _HELD_HERE.isdisjoint(self._slot_paths):
                self._waiter.say(f"other runs, which fill max_concurrency at {self._address}")

    def _slots_to_try(self) -> Iterator[RequestLock]:
        """Yield this thread's last slot, which is nearly always free, and then every slot in a random order."""
        if last_slot := getattr(self._thread_state, "last_slot", None):
            yield last_slot
        yield from map(RequestLock, random.sample(self._slot_paths, len(self._slot_paths)))
