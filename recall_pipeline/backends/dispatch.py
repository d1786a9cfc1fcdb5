"""The queue of a model's calls, and the threads that work through it. Hosted and Python models share both."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Generic, Protocol, TypeVar

from recall_pipeline.backends import waiting
from recall_pipeline.backends.waiting import TICK_SECONDS, Waiter

Work = Callable[[], None]


class _Keyed(Protocol):
    @property
    def key(self) -> bytes: ...


AnyCall = TypeVar("AnyCall", bound=_Keyed)


class CallQueue(Generic[AnyCall]):
    """Hands out calls to threads. The calls of a group are held back until its first has finished.

    A group shares a prefix, which a prompt cache can serve only once it has finished it. A thread with nothing else to
    send starts the next group, so that it isn't idle.
    """

    def __init__(self, groups: Iterable[Sequence[AnyCall]], waiter: Waiter) -> None:
        self.taken = 0
        self._waiter = waiter
        self._changed = threading.Condition()
        self._unstarted = iter(groups)
        self._blocked_by: dict[bytes, Sequence[AnyCall]] = {}
        self._ready: deque[AnyCall] = deque()

    def take(self) -> AnyCall | None:
        """Return the next call, or None once all are taken or the work is stopped. Pass it to `finish` afterwards."""
        with self._changed:
            while not self._waiter.stopped:
                if not self._ready and (group := next(self._unstarted, None)):
                    self._ready.append(group[0])
                    if len(group) > 1:
                        self._blocked_by[group[0].key] = group[1:]
                if self._ready:
                    self.taken += 1
                    return self._ready.popleft()
                if not self._blocked_by:
                    break
                self._changed.wait(TICK_SECONDS)
        return None

    def finish(self, call: AnyCall) -> None:
        with self._changed:
            if call.key in self._blocked_by:
                self._ready += self._blocked_by.pop(call.key)
                self._changed.notify_all()


class Arrivals:
    """Collects from any thread the prompts whose replies are stored, for `Backend.on_stored`."""

    def __init__(self, on_stored: Callable[[Sequence[str]], None]) -> None:
        self._on_stored = on_stored
        self._prompts: deque[str] = deque()

    def add(self, prompts: Iterable[str]) -> None:
        self._prompts.extend(prompts)

    def report(self) -> None:
        """Pass on those that were added since the last time. Only the thread that called `fetch` may do so."""
        if prompts := [self._prompts.popleft() for _ in range(len(self._prompts))]:
            self._on_stored(prompts)


def start_thread(work: Work) -> None:
    """Start work in a thread that doesn't keep the process alive if it hangs."""
    threading.Thread(target=work, daemon=True).start()


def run_in_threads(
    work: Work, count: int, waiter: Waiter, meanwhile: Work = lambda: None, start: Callable[[Work], None] = start_thread
) -> None:
    """Run `work` in `count` threads, and raise the first error, which stops them all.

    The calling thread runs `meanwhile` a few times a second, and once at the end. After a cancellation or Ctrl-C, calls
    in flight get a short grace period, and their threads are then abandoned.
    """
    errors: list[BaseException] = []
    finished = [threading.Event() for _ in range(count)]

    def guarded(done: threading.Event) -> None:
        try:
            work()
        except BaseException as error:
            errors.append(error)
            waiter.finish()
        finally:
            done.set()

    try:
        for done in finished:
            start(partial(guarded, done))
        for done in finished:
            while not done.wait(TICK_SECONDS) and not waiter.abandoned:
                meanwhile()
        if errors:
            raise errors[0]
        waiter.check()
    except BaseException:
        waiter.abandon()
        deadline = time.monotonic() + waiting.GRACE_SECONDS + 2 * TICK_SECONDS
        meanwhile()
        for done in finished:
            done.wait(max(deadline - time.monotonic(), 0))
        raise
    finally:
        meanwhile()
