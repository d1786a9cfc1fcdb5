"""Run Python's cycle collector less often.

The libraries make a great many objects as they load, and so does a large study. At Python's usual threshold, scanning
those again and again takes a quarter of a run.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

THRESHOLD = 100_000


@contextmanager
def collecting_less_often() -> Iterator[None]:
    """Raise the collector's threshold for a block or a function, in a process that may be the user's own."""
    before = gc.get_threshold()
    if not 0 < before[0] < THRESHOLD:  # It is off, or whoever raised it will put it back.
        yield
        return
    gc.set_threshold(THRESHOLD)
    try:
        yield
    finally:
        gc.set_threshold(*before)
