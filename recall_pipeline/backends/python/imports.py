"""Import a Python model's function, so that what runs is the source that was hashed, and no other study's.

Python has one table of modules for the whole process. Each study's own modules are therefore in it only while that
study's code runs, which keeps imports inside functions working too.
"""

import asyncio
import importlib
import inspect
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.util import cache_from_source
from operator import attrgetter
from pathlib import Path
from queue import SimpleQueue
from types import ModuleType
from typing import Any, ClassVar

from recall_pipeline.backends.dispatch import Work, run_in_threads, start_thread
from recall_pipeline.backends.redaction import keys_in_environment, without_key_shapes, without_keys
from recall_pipeline.backends.waiting import TICK_SECONDS, Waiter
from recall_pipeline.errors import InputError
from recall_pipeline.study.python_code import PythonCode, find_code
from recall_pipeline.text import printable

Function = Callable[..., Any]
_SECONDS_TO_FALL_IDLE = 1
_SHORTEST_KEY = 6
_CHARACTERS_SHOWN = 200


class _LastingThread:
    """A thread that runs one piece of work after another."""

    def __init__(self) -> None:
        self.process_id = os.getpid()
        self.in_use = threading.Lock()
        self.work: SimpleQueue[Work] = SimpleQueue()
        start_thread(self._serve)

    def _serve(self) -> None:
        # Some libraries ask for the thread's loop when they are imported, which only the main thread has by itself.
        asyncio.set_event_loop(asyncio.new_event_loop())
        while True:
            self.work.get()()
            self.in_use.release()


class ModuleSet:
    """The modules that one version of a folder's code has imported from that folder."""

    _known: ClassVar[dict[tuple[Path, Path | None, str], "ModuleSet"]] = {}
    _turns = threading.Condition()
    _active: ClassVar["ModuleSet | None"] = None

    def __init__(self, code: PythonCode) -> None:
        # Installed packages are shared with the rest of the process, since some can't be imported twice.
        self._folders = [] if code.is_installed or code.root is None else [code.root]
        self._names = set() if code.is_installed else {name.partition(".")[0] for name in code.files}
        self._own: dict[str, ModuleType] = {}
        self._set_aside: dict[str, ModuleType] = {}
        self._present_before: set[str] = set()
        self._users = 0
        self._thread: _LastingThread | None = None

    @classmethod
    def of(cls, code: PythonCode) -> "ModuleSet":
        return cls._known.setdefault((code.home, code.root, code.fingerprint), cls(code))

    def start_in_own_thread(self, work: Work) -> None:
        """Start work in the thread that imports these modules, to which they may have tied an SQLite connection.

        If that thread is still busy, as with a call that hangs, a new one takes its place.
        """
        thread = self._thread
        if not thread or thread.process_id != os.getpid() or not thread.in_use.acquire(timeout=_SECONDS_TO_FALL_IDLE):
            thread = self._thread = _LastingThread()
            thread.in_use.acquire()
        thread.work.put(work)

    @contextmanager
    def active(self, waiter: Waiter) -> Iterator[None]:
        """Make these modules the ones that their names import. Another set's code waits for its turn."""
        with self._turns:
            while not self._turns.wait_for(lambda: ModuleSet._active in (None, self), TICK_SECONDS):
                waiter.check()
            if not self._users:
                self._put_in()
                ModuleSet._active = self
            self._users += 1
        try:
            yield
        finally:
            with self._turns:
                self._users -= 1
                if not self._users:
                    ModuleSet._active = None
                    self._turns.notify_all()
                    self._take_out()

    def _put_in(self) -> None:
        self._set_aside = self._remove_from_table()
        self._present_before = set(sys.modules)
        sys.modules.update(self._own)
        sys.path[:0] = map(str, self._folders)

    def _take_out(self) -> None:
        # `importlib.import_module` may have loaded files that no import statement names.
        for name in set(sys.modules) - self._present_before:
            if "." not in name and self._is_from_own_folder(name):
                self._names.add(name)
        self._own = self._remove_from_table()
        sys.modules.update(self._set_aside)
        for folder in self._folders:
            with suppress(ValueError):
                sys.path.remove(str(folder))

    def _is_from_own_folder(self, name: str) -> bool:
        spec = getattr(sys.modules.get(name), "__spec__", None)
        places = [*(spec.submodule_search_locations or [spec.origin])] if spec else []
        return any(place and Path(place).parent in self._folders for place in places)

    def _remove_from_table(self) -> dict[str, ModuleType]:
        return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in self._names}


def describe_exception(error: BaseException, code: PythonCode, earlier_keys: Iterable[str] = ()) -> str:
    """Return an exception's type, its last line in the user's files, and its message without any key."""
    files = {str(path): path.relative_to(code.root or "").as_posix() for path in code.files.values()}
    if inspect.isfunction(code.function):
        files[code.function.__code__.co_filename] = "the cell or file that defines it"
    places = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        places.append((error.filename, error.lineno))
    own = [f" at line {line} of {files[name]}" for name, line in places if name in files]
    keys = [key for key in {*earlier_keys, *keys_in_environment()} if len(key) >= _SHORTEST_KEY]
    message = ""
    with suppress(Exception):
        message = " ".join(without_key_shapes(without_keys(str(error), keys)).split())
    if len(message) > _CHARACTERS_SHOWN:
        message = f"{message[:_CHARACTERS_SHOWN]}..."
    return type(error).__name__ + (own[-1] if own else "") + (f" ({printable(message)})" if message else "")


def import_function(code: PythonCode, parameters: Sequence[str] = ("prompt", "as_of")) -> Function:
    """Return the function that `call` names, or raise InputError with what is wrong."""
    if code.function:
        if not _takes(code.function, len(parameters)):
            raise InputError("it can't be called with (prompt, as_of). Give a function with these two parameters.")
        return code.function
    if code.root is None:
        file = code.module.replace(".", "/")
        raise InputError(
            f"there is no {file}.py in {code.home} or on Python's path. Put the function in a file of your own there, "
            "under a name that no standard module has."
        )
    if not code.is_installed:
        _drop_bytecode(code)
    importlib.invalidate_caches()
    modules = ModuleSet.of(code)
    waiter = Waiter()
    with modules.active(waiter):
        run_in_threads(lambda: _import_module(code), 1, waiter, start=modules.start_in_own_thread)
        module = sys.modules[code.module]
        name = code.call.partition(":")[2]
        try:
            function = attrgetter(name)(module)
        except AttributeError:
            raise InputError(f"{code.files[code.module]} has no {name}. Correct the name after the colon.") from None
    if find_code(code.call, code.home).fingerprint != code.fingerprint:
        raise InputError("its source changed after the study was read. Run again.")
    if not _takes(function, len(parameters)):
        raise InputError(f"{name} can't be called as {name}({', '.join(parameters)}). Name a function that can.")
    return function


def _drop_bytecode(code: PythonCode) -> None:
    """Python trusts compiled code by its source's size and time in seconds, which a quick edit leaves the same."""
    for path in code.files.values():
        with suppress(OSError):
            Path(cache_from_source(str(path))).unlink()


def _import_module(code: PythonCode) -> None:
    try:
        importlib.import_module(code.module)
    except (Exception, SystemExit) as error:
        problem = f"importing it raised {describe_exception(error, code)}"
        if isinstance(error, ModuleNotFoundError) and error.name:
            raise InputError(f"{problem}. Install {error.name}.") from None
        raise InputError(f'{problem}. To see more, run python -c "import {code.module}" in {code.root}.') from None


def _takes(function: Any, arguments: int) -> bool:
    try:
        # A decorator may supply some of the arguments of the function that it wraps.
        inspect.signature(function, follow_wrapped=False).bind(*[None] * arguments)
    except TypeError:
        return False
    except ValueError:
        return True  # A compiled function has no signature to check.
    return True
