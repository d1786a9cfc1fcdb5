"""Give torch no more threads than there are free cores.

Its threads wait for each other after every operation. If one has lost its core to another program, the rest wait too,
and two threads can be ten times as slow as one.
"""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

import psutil
import torch

# The system counts processor time in hundredths of a second, so a shorter interval says little.
_SECONDS_TO_MEASURE = 0.25
# A core counts as free if other programs use less than this share of it.
_NEGLIGIBLE_LOAD = 0.3


class Reading(NamedTuple):
    """The time, the `cores` that this process may use, and the seconds that other programs have spent on them."""

    at: float
    cores: int
    others_seconds: float


def take_reading() -> Reading:
    times = psutil.cpu_times(percpu=True)
    if hasattr(os, "sched_getaffinity"):
        allowed = os.sched_getaffinity(0)
        times = [each for core, each in enumerate(times) if core in allowed] or times
    busy = sum(each.user + each.system for each in times)
    return Reading(time.monotonic(), len(times), busy - time.process_time())


class CoreMonitor:
    """Measures how many cores other programs leave free."""

    def __init__(self) -> None:
        self._last = take_reading()
        self._taken = 0

    def threads_for(self, most: int) -> int:
        """Return how many threads to use, from 1 to `most`, judging by the latest interval that was long enough."""
        now = take_reading()
        if now.at - self._last.at >= _SECONDS_TO_MEASURE:
            load = (now.others_seconds - self._last.others_seconds) / (now.at - self._last.at)
            self._taken = int(load + 1 - _NEGLIGIBLE_LOAD)
            self._last = now
        if self._taken <= 0:
            return most
        return max(min(now.cores - self._taken, most), 1)


_monitor = CoreMonitor()
_most_threads: ContextVar[int] = ContextVar("most_threads", default=1)


@contextmanager
def sharing_cores() -> Iterator[None]:
    """Let `adjust` lower torch's number of threads within the block, and restore it afterwards."""
    most = torch.get_num_threads()
    token = _most_threads.set(most)
    try:
        adjust()
        yield
    finally:
        _most_threads.reset(token)
        _use(most)


def adjust() -> None:
    """Fit torch's threads to the cores that are free now. Outside `sharing_cores` it does nothing."""
    most = _most_threads.get()
    if most > 1:
        _use(_monitor.threads_for(most))


def _use(count: int) -> None:
    # Setting it empties oneDNN's cache of kernels, even if the number stays the same.
    if count != torch.get_num_threads():
        torch.set_num_threads(count)
