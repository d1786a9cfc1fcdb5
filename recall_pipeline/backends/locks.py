"""A lock and a shared record between processes, both cheap enough to use for every request.

Every system call makes a request's thread wait for Python's interpreter again, so these keep their files open. They
call `flock` directly where there is one. It is the call that filelock makes, so the two kinds exclude each other.
"""

import mmap
import os
import sys
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import Timeout

from recall_pipeline.store import file_lock

if sys.platform != "win32":
    import fcntl


class _OpenFile:
    """A file that stays open as long as this object, with a lock for the threads that share it."""

    def __init__(self, path: Path) -> None:
        flags = os.O_RDWR | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_BINARY", 0)
        try:
            self.descriptor = os.open(path, flags, 0o666)
        except FileNotFoundError:
            path.parent.mkdir(parents=True, exist_ok=True)
            self.descriptor = os.open(path, flags, 0o666)
        weakref.finalize(self, os.close, self.descriptor).atexit = False
        self.thread_lock = threading.Lock()


class _FileOfEachProcess:
    """Opens a file on first use, and again after a fork, since a copied descriptor shares its lock and position."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._by_process: dict[int, _OpenFile] = {}

    def get(self) -> _OpenFile:
        process = os.getpid()
        return self._by_process.get(process) or self._by_process.setdefault(process, _OpenFile(self._path))


class RequestLock:
    """A lock between threads and processes, which is freed when its holder dies."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = _FileOfEachProcess(path)

    @contextmanager
    def held(self, blocking: bool = True) -> Iterator[None]:
        """Hold the lock. Without `blocking`, raise Timeout if another holds it."""
        if sys.platform == "win32":
            with file_lock(self.path).acquire(blocking=blocking, poll_interval=0.001):
                yield
            return
        file = self._file.get()
        if not file.thread_lock.acquire(blocking):
            raise Timeout(str(self.path))
        try:
            try:
                fcntl.flock(file.descriptor, fcntl.LOCK_EX if blocking else fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise Timeout(str(self.path)) from None
            try:
                yield
            finally:
                fcntl.flock(file.descriptor, fcntl.LOCK_UN)
        finally:
            file.thread_lock.release()


class SharedRecord:
    """`size` bytes, in the file `path` or, without one, in memory that forked processes share. They begin as zeros."""

    def __init__(self, lock: Path, path: Path | None, size: int) -> None:
        self._lock = RequestLock(lock)
        self._file = _FileOfEachProcess(path) if path else None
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
        descriptor, size = self._file.get().descriptor, len(self._memory)
        os.lseek(descriptor, 0, os.SEEK_SET)
        return os.read(descriptor, size) or bytes(size)

    def _save(self, record: bytearray) -> None:
        if self._file is None:
            self._memory[:] = record
            return
        # In place and in one write, so that a kill can't leave half of it.
        descriptor = self._file.get().descriptor
        os.lseek(descriptor, 0, os.SEEK_SET)
        os.write(descriptor, record)
