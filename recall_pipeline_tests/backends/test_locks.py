"""The lock and the record that every request uses."""

import fcntl
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from filelock import FileLock, Timeout

from recall_pipeline.backends import locks
from recall_pipeline.backends.locks import RequestLock, SharedRecord

FORK_WHILE_OPEN = """
import os, sys
from pathlib import Path
from filelock import Timeout
from recall_pipeline.backends.locks import RequestLock

lock = RequestLock(Path(sys.argv[1]))
with lock.held():
    pass
reader, writer = os.pipe()
if os.fork() == 0:
    os.read(reader, 1)
    try:
        with lock.held(blocking=False):
            os._exit(1)
    except Timeout:
        os._exit(0)
with lock.held():
    os.write(writer, b"!")
    sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""


def test_threads_lose_no_change_whether_or_not_they_share_the_object(tmp_path):
    records = [SharedRecord(tmp_path / "lock", tmp_path / "count", 4) for _ in range(2)]

    def add_one(turn):
        with records[turn % 2].locked() as record:
            record[:] = (int.from_bytes(record) + 1).to_bytes(4)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(add_one, range(2000)))
    assert int.from_bytes((tmp_path / "count").read_bytes()) == 2000


def test_a_forked_process_does_not_share_its_parent_s_lock(tmp_path):
    assert subprocess.run([sys.executable, "-c", FORK_WHILE_OPEN, tmp_path / "lock"], timeout=60).returncode == 0


def test_a_lock_s_file_is_closed_with_it(tmp_path):
    held = RequestLock(tmp_path / "lock")
    with held.held():
        for _ in range(20):
            with pytest.raises(Timeout), RequestLock(tmp_path / "lock").held(blocking=False):
                pass
    assert [file.path for file in psutil.Process().open_files()].count(str(tmp_path / "lock")) == 1


def test_ctrl_c_just_as_the_lock_is_taken_frees_it(tmp_path, monkeypatch):
    lock, flock = RequestLock(tmp_path / "lock"), fcntl.flock

    def interrupted(descriptor, operation):
        flock(descriptor, operation)
        if operation == fcntl.LOCK_EX:
            raise KeyboardInterrupt

    monkeypatch.setattr(fcntl, "flock", interrupted)
    with pytest.raises(KeyboardInterrupt), lock.held():
        pass
    assert FileLock(tmp_path / "lock").acquire(blocking=False).lock.is_locked


def test_a_lock_whose_folder_is_deleted_moves_to_the_new_one(tmp_path, monkeypatch):
    lock = RequestLock(tmp_path / "limits" / "lock")
    with lock.held():
        shutil.rmtree(tmp_path / "limits")
    monkeypatch.setattr(locks, "_SECONDS_OPEN", 0)
    with RequestLock(lock.path).held(), pytest.raises(Timeout), lock.held(blocking=False):
        pass
