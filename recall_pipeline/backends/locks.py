"""A lock and a shared record between processes, both cheap enough to use for every request.

Every system call makes a request's thread wait for Python's interpreter again, so these keep their files open. They
call `flock` directly where there is one. It is the call that filelock makes, so the two kinds exclude each other.
"""

import mmap
import os
import sys
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import Timeout

from recall_pipeline.store import file_lock

if sys.platform != "win32":
    import fcntl

# A file is opened anew this often, in case its folder has been deleted and other processes have made another.
_SECONDS_OPEN = 1.0


class _KeptFile:
    """A file that stays open between uses. Hold `thread_lock`, or another lock, while using its descriptor."""

    def __init__(self, path: Path) -> None:
        self.thread_lock = threading.Lock()
        self._path = path
        self._descriptor: int | None = None
        self._opened_at = 0.0
        _KEPT_FILES.add(self)

    def descriptor(self) -> int:
        if self._descriptor is None or time.monotonic() - self._opened_at > _SECONDS_OPEN:
            self.close()
            flags = os.O_RDWR | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_BINARY", 0)
            try:
                self._descriptor = os.open(self._path, flags, 0o666)
            except FileNotFoundError:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                self._descriptor = os.open(self._path, flags, 0o666)
            self._opened_at = time.monotonic()
        return self._descriptor

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)

    __del__ = close


_KEPT_FILES: weakref.WeakSet[_KeptFile] = weakref.WeakSet()


def _close_inherited_files() -> None:
    """A copy of a descriptor would share the parent's lock, and keep it held if the parent died."""
    for file in _KEPT_FILES:
        file.close()
        file.thread_lock = threading.Lock()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_close_inherited_files)


class RequestLock:
    """A lock between threads and processes, which is freed when its holder dies."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = _KeptFile(path)

    @contextmanager
    def held(self, blocking: bool = True) -> Iterator[None]:
        """Hold the lock. Without `blocking`, raise Timeout if another process or another such object holds it."""
        if sys.platform == "win32":
            with file_lock(self.path).acquire(blocking=blocking, poll_interval=0.001):
                yield
            return
        with self._file.thread_lock:
            descriptor = self._file.descriptor()
            try:
                try:
                    fcntl.flock(descriptor, fcntl.LOCK_EX if blocking else fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    raise Timeout(str(self.path)) from None
                yield
            finally:
                fcntl.flock(descriptor, fcntl.LOCK_UN)


class SharedRecord:
    """`size` bytes, in the file `path` or, without one, in memory that forked processes share. They begin as zeros."""

    def __init__(self, lock: Path, path: Path | None, size: int) -> None:
        self._lock = RequestLock(lock)
        self._file = _KeptFile(path) if path else None
        self._memory = mmap.mmap(-1, size)

    @contextmanager
    def locked(self) -> Iterator[bytearray]:
        """Yield the bytes under the lock, and save any change to them unless the block raises."""
        with self._lock.held():
            before = self._load()
            record = bytearray(before)
            yield record
            if record != before:
                self._save(record)

    def _load(self) -> bytes:
        if self._file is None:
            return self._memory[:]
        descriptor, size = self._file.descriptor(), len(self._memory)
        os.lseek(descriptor, 0, os.SEEK_SET)
        return os.read(descriptor, size) or bytes(size)

    def _save(self, record: bytearray) -> None:
        if self._file is None:
            self._memory[:] = record
            return
        # In place and in one write, so that a kill can't leave half of it.
        descriptor = self._file.descriptor()
        os.lseek(descriptor, 0, os.SEEK_SET)
        os.write(descriptor, record)
