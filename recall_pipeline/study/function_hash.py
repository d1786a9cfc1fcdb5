"""Hash a function that is already in memory, as one from a notebook's cell is. Its replies are stored under that hash.

The hash covers the function's compiled code, and every value that it names: its defaults, its closure and its globals.
The user's own functions, classes and modules among those are followed in the same way. A library's count only by
their names. Nothing is serialised, so nothing is ever loaded back.
"""

import copyreg
import dis
import hashlib
import inspect
import os
import random
import re
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from pathlib import Path
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from recall_pipeline.errors import InputError
from recall_pipeline.study.python_code import INSTALLED_FOLDERS, find_code

_PLAIN = (str, bytes, int, float, complex, type(None), type(...))
# A new key leaves a model's answers as they were. A shorter value is more likely a word, as in token = "BTC".
_CREDENTIAL, _SHORTEST_CREDENTIAL = re.compile(r"(key|token|secret|password|authorization)$", re.IGNORECASE), 12
# These differ in every process, and say nothing of a model.
_PROCESS_STATE = (os.environ, random.random.__self__, np.random.random.__self__)  # type: ignore[attr-defined]
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))
_ABSENT = "absent"


class _Variable(NamedTuple):
    """A place that a function reads a value from. `owner` is the namespace, cell or function that has it."""

    owner: object
    name: str
    read: Callable[[], Any]


_Place = tuple[int, str]  # An object's id, with the name of one of its variables or '' for the object itself.
# For each place that a run has changed, such as a list of calls: its hash after the run, and the one before it.
# The object is kept so that no other can get its id.
_CHANGED_BY_A_RUN: dict[_Place, tuple[object, str, str]] = {}


def _combined(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def _is_library_file(file: str | None) -> bool:
    if file is None or file.startswith("<frozen"):
        return True
    path = Path(file)
    return bool(INSTALLED_FOLDERS & set(path.parts)) or path.is_relative_to(_STANDARD_LIBRARY)


def _is_library_module(name: str) -> bool:
    if name == "__main__" or name not in sys.modules:
        return False
    return name.partition(".")[0] == "recall_pipeline" or _is_library_file(getattr(sys.modules[name], "__file__", None))


def _nested(code: CodeType) -> Iterator[CodeType]:
    """Yield this code, and that of every function and comprehension inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


@lru_cache(maxsize=4096)
def _names_in(code: CodeType, *operations: str) -> list[str]:
    found = (step for each in _nested(code) for step in dis.get_instructions(each) if step.opname in operations)
    return sorted({step.argval for step in found})


def _cell_value(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _ABSENT


def _variables(function: FunctionType) -> Iterator[_Variable]:
    """Yield the places that a function reads. A library's function is followed only into its closure."""
    code = function.__code__
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        yield _Variable(cell, name, partial(_cell_value, cell))
    if _is_library_file(code.co_filename):
        return
    yield _Variable(function, "defaults", lambda: (function.__defaults__, function.__kwdefaults__, vars(function)))
    attributes = _names_in(code, "LOAD_ATTR", "LOAD_METHOD")
    namespaces = [(function.__globals__, _names_in(code, "LOAD_GLOBAL", "LOAD_NAME"))]
    for namespace, names in namespaces:
        for name in (name for name in names if name in namespace):
            yield _Variable(namespace, name, partial(namespace.get, name))
            value = namespace[name]
            is_own_module = isinstance(value, ModuleType) and not _is_library_module(value.__name__)
            if is_own_module and not any(vars(value) is known for known, _ in namespaces):
                namespaces.append((vars(value), attributes))


def _is_credential(name: object, value: object) -> bool:
    is_long_text = isinstance(value, str) and len(value) >= _SHORTEST_CREDENTIAL and len(value.split()) <= 2
    return is_long_text and isinstance(name, str) and _CREDENTIAL.search(name) is not None


def _class_members(cls: type) -> dict[str, Any]:
    """Return what the user wrote in a class, without the entries that Python and its libraries keep there."""
    members = {
        name: member
        for name, member in vars(cls).items()
        if isinstance(member, FunctionType)
        or name in ("__doc__", "__annotations__")
        or not name.startswith(("__", "_abc_"))
    }
    # A pydantic model's fields are often sent to the language model, as a schema.
    return members | {"fields": repr(vars(cls).get("__pydantic_fields__"))}


def _settings_of(client: object) -> dict[str, Any]:
    """Return a library object's public attributes, without those that it works out on first use, and its address."""
    public = {
        name: value
        for name, value in vars(client).items()
        if not name.startswith("_") and not isinstance(getattr(type(client), name, None), cached_property)
    }
    return public | {"base_url": str(getattr(client, "base_url", ""))}


class _Hasher:
    """Hashes values by their content. `unseen` counts the values that hide theirs, such as a connection or a key.

    Given the hashes from `before` a run, it records what has changed since as that run's doing.
    """

    def __init__(self, before: Mapping[_Place, tuple[object, str]] | None = None) -> None:
        self.unseen = 0
        # Each object is kept beside its hash, so that no other can get its id.
        self.hashes: dict[_Place, tuple[object, str]] = {}
        self._with_unseen: set[_Place] = set()
        self._before = before or {}

    def of(self, value: Any) -> str:
        if type(value) in _PLAIN or isinstance(value, bool):
            return _combined(value)
        place = id(value), ""
        if place not in self.hashes:
            self.hashes[place], unseen = (value, "itself"), self.unseen
            self._keep(place, value, _combined(type(value).__qualname__, self._content(value)))
            if self.unseen > unseen:
                self._with_unseen.add(place)
        elif place in self._with_unseen:
            self.unseen += 1
        return self.hashes[place][1]

    def _keep(self, place: _Place, owner: object, found: str) -> str:
        """Keep and return a place's hash: the one that it had before a run, if a run changed it to `found`."""
        if place in self._before and found != self._before[place][1]:
            _CHANGED_BY_A_RUN[place] = owner, found, self._before[place][1]
        _, after, before = _CHANGED_BY_A_RUN.get(place, (None, None, ""))
        self.hashes[place] = owner, before if found == after else found
        return self.hashes[place][1]

    def _named(self, name: object, value: Any) -> str:
        if _is_credential(name, value):
            self.unseen += 1
            return ""
        return self.of(value)

    def _each(self, values: Iterable[Any]) -> list[str]:
        return [self.of(value) for value in values]

    def _items(self, mapping: Mapping[Any, Any]) -> list[tuple[str, str]]:
        return [(self.of(key), self._named(key, value)) for key, value in list(mapping.items())]

    def _content(self, value: Any) -> Any:
        if isinstance(value, CodeType | FunctionType | ModuleType | type):
            return self._definition(value)
        if type(value) in (list, tuple):
            return self._each(value)
        if type(value) in (set, frozenset):
            return sorted(self._each(value))
        if type(value) in (dict, MappingProxyType):
            return self._items(value)
        if isinstance(value, pd.DataFrame | pd.Series | pd.Index):
            table = pd.DataFrame(value)
            columns = [table.index.to_series(), *(column for _, column in table.items())]
            return list(map(str, table.columns)), [self._column(column) for column in columns]
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            return value.shape, str(value.dtype), hashlib.sha256(value.tobytes()).hexdigest()
        if any(value is each for each in _PROCESS_STATE):
            return None
        return self._object(value)

    def _column(self, column: pd.Series) -> str:
        if pd.api.types.is_object_dtype(column):
            return _combined(self._each(column))
        return hashlib.sha256(pd.util.hash_pandas_object(column, index=False).to_numpy().tobytes()).hexdigest()

    def _definition(self, value: CodeType | FunctionType | ModuleType | type) -> Any:
        if isinstance(value, CodeType):  # Without its file and lines, which change each time a cell is run.
            names = value.co_names, value.co_varnames, value.co_freevars
            return value.co_code, value.co_exceptiontable, names, self._each(value.co_consts)
        if isinstance(value, ModuleType):
            return value.__name__
        if isinstance(value, type):
            if _is_library_module(value.__module__):
                return value.__module__, value.__qualname__
            return self._each(value.__bases__), self._items(_class_members(value))
        variables = [
            (name, self._keep((id(owner), name), owner, self._named(name, read())))
            for owner, name, read in _variables(value)
        ]
        if _is_library_file(value.__code__.co_filename):
            return value.__module__, value.__qualname__, variables
        imported = _names_in(value.__code__, "IMPORT_NAME")
        own_files = [code.fingerprint for name in imported if not (code := find_code(name, Path())).is_installed]
        return self.of(value.__code__), variables, own_files

    def _object(self, value: Any) -> Any:
        """Return the hashes of any other object's class and state."""
        is_a_library_s = _is_library_module(type(value).__module__)
        if isinstance(value, property):
            return self._each([value.fget, value.fset])
        if isinstance(value, MethodType):
            return self._each([value.__func__, value.__self__])
        if is_a_library_s and (inner := inspect.getattr_static(value, "__wrapped__", None)):
            return self.of(getattr(value, "__func__", inner))  # A decorator's object, as of `functools.cache`.
        unseen = self.unseen
        try:
            # What Python's `copy` would give a copy of it.
            state = copyreg.dispatch_table.get(type(value), lambda each: each.__reduce_ex__(4))(value)
        except Exception:  # It can be anybody's object.
            self.unseen += 1
            return self.of(type(value)), self._items(getattr(value, "__dict__", {}))
        if isinstance(state, str):
            return state
        found = self._each(state[:3]), [self._each(items or ()) for items in state[3:5]]
        is_only_attributes = state[0] is copyreg.__newobj__ and not any(state[3:]) and hasattr(value, "__dict__")  # type: ignore[attr-defined]
        if is_a_library_s and is_only_attributes and self.unseen > unseen:
            # It is a client, whose private state changes with each request.
            return self.of(type(value)), self._items(_settings_of(value))
        return self.of(type(value)), found


class FunctionHash:
    """The hash of a function before a run. Call `note_changes` after the run."""

    def __init__(self, function: Callable[..., Any], model_id: str) -> None:
        self._function, hasher = function, _Hasher()
        try:
            found = hasher.of(function)
        except RecursionError:
            raise InputError(
                f"model {model_id!r}: its function uses a value that is nested too deeply to tell when it changes. Put "
                'the function in a file, and give call = "module:function".'
            ) from None
        self._before = hasher.hashes
        # Two functions may differ in what can't be seen. Then only their ids keep their replies apart.
        self.value = _combined(found, model_id if hasher.unseen else "")

    def note_changes(self) -> None:
        """Remember what the run itself changed, such as a count of calls, so that this renews no reply."""
        with suppress(RecursionError):
            _Hasher(self._before).of(self._function)
