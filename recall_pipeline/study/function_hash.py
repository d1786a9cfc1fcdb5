"""Hash a function that is already in memory, as one from a notebook's cell is. Its replies are stored under that hash.

The hash covers the function's compiled code, and every value that it names: its defaults, its closure and its globals.
The user's own functions, classes and modules among those are followed in the same way. A library's count only by
their names. Nothing is serialised, so nothing is ever loaded back.
"""

import dis
import hashlib
import re
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache, partial
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from recall_pipeline.study.python_code import find_code

_PLAIN = (str, bytes, int, float, complex, type(None), type(...))
# A new key leaves a model's answers as they were.
_CREDENTIAL = re.compile(r"(api_?key|password|(access|auth)_token)$", re.IGNORECASE)
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))
_ABSENT = "absent"


class _Variable(NamedTuple):
    """A place that a function reads a value from. `owner` is the namespace, cell or function that has it."""

    owner: object
    name: str
    read: Callable[[], Any]


# For each variable that a run has changed, such as a list of calls: its hash after the run, and the one before it.
# The owner is kept so that no other object can get its id.
_CHANGED_BY_A_RUN: dict[tuple[int, str], tuple[object, str, str]] = {}


def _combined(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def _is_library_file(file: str | None) -> bool:
    if file is None or file.startswith("<frozen"):
        return True
    path = Path(file)
    return bool({"site-packages", "dist-packages"} & set(path.parts)) or path.is_relative_to(_STANDARD_LIBRARY)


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


class _Hasher:
    """Hashes values by their content. `is_whole` turns false at a value that hides it, such as a connection."""

    def __init__(self) -> None:
        self.is_whole = True
        self.variables: list[tuple[_Variable, str]] = []
        # Each object is kept beside its hash, so that no other can get its id.
        self._known: dict[int, tuple[object, str]] = {}

    def of(self, value: Any) -> str:
        if type(value) in _PLAIN or isinstance(value, bool):
            return _combined(value)
        if id(value) not in self._known:
            self._known[id(value)] = value, "itself"
            self._known[id(value)] = value, _combined(type(value).__qualname__, self._content(value))
        return self._known[id(value)][1]

    def of_variable(self, variable: _Variable) -> str:
        """Return the hash of the variable's value, or the one that it had before a run changed it to this."""
        value = variable.read()
        found = "" if _is_credential(variable.name, value) else self.of(value)
        _, after, before = _CHANGED_BY_A_RUN.get((id(variable.owner), variable.name), (None, None, ""))
        if found == after:
            found = before
        self.variables.append((variable, found))
        return found

    def _each(self, values: Iterable[Any]) -> list[str]:
        return [self.of(value) for value in values]

    def _items(self, mapping: Mapping[Any, Any]) -> list[tuple[str, str]]:
        items = list(mapping.items())
        return [(self.of(key), self.of(value)) for key, value in items if not _is_credential(key, value)]

    def _content(self, value: Any) -> Any:
        if isinstance(value, CodeType | FunctionType | ModuleType | type):
            return self._definition(value)
        if type(value) in (list, tuple):
            return self._each(value)
        if type(value) in (set, frozenset):
            return sorted(self._each(value))
        if type(value) is dict:
            return self._items(value)
        if isinstance(value, pd.DataFrame | pd.Series | pd.Index):
            table = pd.DataFrame(value)
            table = table.astype(
                {name: str for name, dtype in table.dtypes.items() if pd.api.types.is_object_dtype(dtype)}
            )
            return list(map(str, table.columns)), self.of(pd.util.hash_pandas_object(table).to_numpy())
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            return value.shape, str(value.dtype), hashlib.sha256(value.tobytes()).hexdigest()
        return self._state(value)

    def _definition(self, value: CodeType | FunctionType | ModuleType | type) -> Any:
        if isinstance(value, CodeType):  # Without its file and lines, which change each time a cell is run.
            names = value.co_names, value.co_varnames, value.co_freevars
            return value.co_code, value.co_exceptiontable, names, self._each(value.co_consts)
        if isinstance(value, ModuleType):
            return value.__name__
        if isinstance(value, type):
            if _is_library_module(value.__module__):
                return value.__module__, value.__qualname__
            members = {name: each for name, each in vars(value).items() if _is_definition_or_setting(name, each)}
            return self._each(value.__bases__), self._items(members)
        variables = [(each.name, self.of_variable(each)) for each in _variables(value)]
        if _is_library_file(value.__code__.co_filename):
            return value.__module__, value.__qualname__, variables
        imported = _names_in(value.__code__, "IMPORT_NAME")
        own_files = [code.fingerprint for name in imported if not (code := find_code(name, Path())).is_installed]
        return self.of(value.__code__), variables, own_files

    def _state(self, value: Any) -> Any:
        """Return the hash of an object's class and of the state that Python's `copy` would give a copy of it."""
        if isinstance(value, property):
            return self._each([value.fget, value.fset])
        if inner := _wrapped(value):
            return self.of(inner)
        try:
            if isinstance(value, re.Pattern):
                return value.pattern, value.flags
            if hasattr(value, "__func__"):  # A bound method, which would otherwise give only its name.
                return self._each([value.__func__, value.__self__])
            state = value.__reduce_ex__(4)
            if isinstance(state, str):
                return state
            return self.of(type(value)), self._each(state[:3]), [self._each(items or ()) for items in state[3:5]]
        except Exception:  # It can be anybody's object.
            self.is_whole = False
            return self.of(type(value)), self._items(getattr(value, "__dict__", {}))


def _is_credential(name: object, value: object) -> bool:
    return isinstance(name, str) and isinstance(value, str) and _CREDENTIAL.search(name) is not None


def _is_definition_or_setting(name: str, member: object) -> bool:
    """Return False for the entries that Python and its libraries keep in a class for themselves."""
    return isinstance(member, FunctionType) or not name.startswith(("__", "_abc_"))


def _wrapped(value: object) -> Any:
    """Return the function inside a decorator's object, such as `functools.cache` or `staticmethod`, or None."""
    if isinstance(value, staticmethod | classmethod):
        return value.__func__
    return getattr(value, "__dict__", {}).get("__wrapped__")


class FunctionHash:
    """The hash of a function before a run. Call `note_changes` after the run."""

    def __init__(self, function: Callable[..., Any], model_id: str) -> None:
        hasher = _Hasher()
        # Something must stand for a callable object, whose own attributes a run may change.
        self._own = _Variable(getattr(function, "__self__", function), "itself", lambda: function)
        found = hasher.of_variable(self._own)
        self._variables = hasher.variables
        # Two functions may differ in what can't be seen. Then only their ids keep their replies apart.
        self.value = _combined(found, "" if hasher.is_whole else model_id)

    def note_changes(self) -> None:
        """Remember what the run itself changed, such as a count of calls, so that this renews no reply."""
        for variable, before in self._variables:
            key = id(variable.owner), variable.name
            _CHANGED_BY_A_RUN.pop(key, None)
            after = _Hasher().of_variable(variable)
            if after != before:
                _CHANGED_BY_A_RUN[key] = variable.owner, after, before
