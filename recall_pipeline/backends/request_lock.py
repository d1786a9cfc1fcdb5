"""A lock between processes that is cheap enough to take for every request.

A request takes four, and with the filelock package those cost as much as sending it. So `flock` is called directly
where there is one. It is the call that filelock makes, so the two kinds exclude each other.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import Timeout

from recall_pipeline.store import file_lock

if sys.platform == "win32":

    @contextmanager
    def request_lock(path: Path, blocking: bool = True) -> Iterator[None]:
        with file_lock(path).acquire(blocking=blocking, poll_interval=0.001):
            yield

else:
    import fcntl

    @contextmanager
    def request_lock(path: Path, blocking: bool = True) -> Iterator[None]:
        """Hold a lock that is freed when its holder dies. Without `blocking`, raise Timeout if another holds it."""
        flags = os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW
        try:
            descriptor = os.open(path, flags, 0o666)
        except FileNotFoundError:
            path.parent.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(path, flags, 0o666)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX if blocking else fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise Timeout(str(path)) from None
            try:
                yield
            finally:
                # Closing is not enough, since a process that was forked meanwhile has a copy of the descriptor.
                fcntl.flock(descriptor, fcntl.LOCK_UN)
        finally:
            os.close(descriptor)
