"""Find the source files of a Python model, and hash them, without running any of them."""

import ast
import hashlib
import keyword
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, NamedTuple

from recall_pipeline.store import digest

_REVISION = re.compile(r"code-[0-9a-f]{16}")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
INSTALLED_FOLDERS = {"site-packages", "dist-packages"}
_NOT_THE_USERS = {*sys.stdlib_module_names, "recall_pipeline", "__main__"}


def module_and_function(call: str) -> str:
    """Return `call` if it has the form "package.module:function", and otherwise raise ValueError."""
    module, _, function = call.partition(":")
    names = [*module.split("."), *function.split(".")]
    if module.endswith(".py") or not all(name.isidentifier() and not keyword.iskeyword(name) for name in names):
        raise ValueError('must be "package.module:function", such as "agent:predict" for predict() in agent.py')
    return call


@dataclass(frozen=True)
class PythonCode:
    """The code behind a `call`. `home` is the study's folder, and `root` the one that the module is imported from.

    `files` holds the module and all that it imports from `root`, by their names. `root` is None if it isn't found.
    """

    call: str
    home: Path
    root: Path | None = None
    files: dict[str, Path] = field(default_factory=dict)
    fingerprint: str = ""
    # Given in place of the files where the function is already in memory, as one from a notebook is.
    function: Callable[..., Any] | None = None
    sources: dict[str, bytes] = field(default_factory=dict, repr=False)

    @cached_property
    def reachable(self) -> dict[str, list[Any]]:
        """The statements of each module that the function can reach, as plain values."""
        return _reachable(self.sources, self.call.partition(":")[2].split("."))

    @property
    def module(self) -> str:
        return self.call.partition(":")[0]

    @property
    def is_installed(self) -> bool:
        return self.root is not None and self.root.name in INSTALLED_FOLDERS

    def revision(self, given: str | None) -> str:
        """Return the version that replies are stored under. A study may give an earlier one, to keep its replies."""
        if given is None:
            return self.fingerprint
        return given if _REVISION.fullmatch(given) else f"code-{digest(self.fingerprint, given)[:16]}"

    def behaviour(self, given: str | None) -> str:
        """Return a hash of only the code that the function can run, with the study's `revision`.

        A live record lasts while this does. Replies are stored under `revision`, which any edit changes, since asking
        again is cheap beside losing a record.
        """
        own_label = None if given is None or _REVISION.fullmatch(given) else given
        return digest(self.call, self.reachable if self.sources else self.fingerprint, own_label)[:16]


class _Parsed(NamedTuple):
    """A file's hash, and each module that it may import, with the number of dots before its name."""

    fingerprint: str
    imports: list[tuple[int, str]]


def find_code(call: str, home: Path) -> PythonCode:
    """Look for the module beside the study, and then on Python's path."""
    home = home.resolve()
    module = call.partition(":")[0]
    if module.partition(".")[0] in _NOT_THE_USERS:
        return PythonCode(call, home)
    root = next((folder for folder in _search_path(module, home) if _file_of(module, folder)), None)
    if root is None:
        return PythonCode(call, home)
    files = _files_from(module, root)
    sources = {name: path.read_bytes() for name, path in files.items()}
    fingerprint = digest(call, {name: _parse_source(source).fingerprint for name, source in sources.items()})
    return PythonCode(call, home, root, files, f"code-{fingerprint[:16]}", sources=sources)


def _search_path(module: str, home: Path) -> Iterator[Path]:
    yield home
    yield from (Path(entry).resolve() for entry in sys.path)
    # A package that is installed in editable mode may have a finder of its own.
    for finder in sys.meta_path:
        spec = None if finder is PathFinder else finder.find_spec(module.partition(".")[0], None)
        if spec and spec.origin and spec.has_location:
            folder = Path(spec.origin).resolve().parent
            yield folder.parent if spec.submodule_search_locations else folder


def _file_of(module: str, root: Path) -> Path | None:
    path = root.joinpath(*module.split("."))
    return next((file for file in (path / "__init__.py", path.with_suffix(".py")) if file.is_file()), None)


def _files_from(module: str, root: Path) -> dict[str, Path]:
    """Return the module's file, and every file under `root` that it leads to by `import` statements.

    Of installed packages only its own counts, since an upgrade of any library would otherwise change the model.
    """
    files: dict[str, Path] = {}
    seen = set()
    pending = [module]
    while pending:
        name = pending.pop()
        top = name.partition(".")[0]
        is_a_library = top in _NOT_THE_USERS or (root.name in INSTALLED_FOLDERS and top != module.partition(".")[0])
        if not name or name in seen or is_a_library:
            continue
        seen.add(name)
        parent = name.rpartition(".")[0]
        pending.append(parent)
        if path := _file_of(name, root):
            files[name] = path
            package = name if path.name == "__init__.py" else parent
            pending += [_absolute(imported, dots, package) for dots, imported in _parse(path).imports]
    return files


def _absolute(name: str, dots: int, package: str) -> str:
    if not dots:
        return name
    parts = package.split(".")
    return ".".join(filter(None, [*parts[: len(parts) - dots + 1], name]))


def _parse(path: Path) -> _Parsed:
    return _parse_source(path.read_bytes())


@lru_cache(maxsize=4096)
def _parse_source(source: bytes) -> _Parsed:
    try:
        tree = ast.parse(source)
        fingerprint = digest(_structure(tree))
    except (SyntaxError, ValueError, RecursionError):
        # Importing it gives the error, if anything does import it.
        return _Parsed(hashlib.sha256(source).hexdigest(), [])
    imports = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imports += [(0, alias.name) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            # In `from package import name`, the name may be a module.
            imports += [(node.level, ".".join(filter(None, [node.module, alias.name]))) for alias in node.names]
    return _Parsed(fingerprint, imports)


def _structure(node: Any) -> Any:
    """Return a syntax tree as plain values, without comments or layout. `ast.dump` differs between Python versions."""
    if isinstance(node, list):
        return [_structure(each) for each in node]
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.AST):
        # A later version adds fields, which are empty in older code.
        fields = {name: _structure(value) for name, value in ast.iter_fields(node) if value not in (None, [])}
        return [type(node).__name__, fields]
    return node


def _names_bound(statement: ast.stmt) -> set[str]:
    """Return the names that a top-level statement defines, or none if running it may do more than that."""
    if isinstance(statement, (*_FUNCTIONS, ast.ClassDef)):
        return set() if statement.decorator_list else {statement.name}  # A decorator may register it as a tool.
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return {alias.asname or alias.name.partition(".")[0] for alias in statement.names} - {"*"}
    if isinstance(statement, ast.Assign | ast.AnnAssign):
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        names = [target.id for target in targets if isinstance(target, ast.Name)]
        return set(names) if len(names) == len(targets) else set()
    return set()


def _names_used(statement: ast.stmt) -> set[str]:
    """Return every name that a statement could refer to, whether in its own module or in another."""
    names = set()
    for node in ast.walk(statement):
        if isinstance(node, ast.Name):
            names.add(node.id)
        elif isinstance(node, ast.Attribute):
            names.add(node.attr)
        elif isinstance(node, ast.alias):
            names.add(node.name)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            names.add(node.value)
    return names


def _statements(source: bytes, with_docstrings: bool) -> list[ast.stmt]:
    """Return a module's top-level statements, with one import in each, and without what only runs as a script."""
    tree = ast.parse(source)
    for node in [] if with_docstrings else ast.walk(tree):
        if isinstance(node, (ast.Module, ast.ClassDef, *_FUNCTIONS)) and ast.get_docstring(node) is not None:
            # Agent libraries put the docstrings of tools and schemas into their prompts.
            may_be_a_prompt = getattr(node, "decorator_list", None) or getattr(node, "bases", None)
            node.body = node.body if may_be_a_prompt else node.body[1:]
    statements: list[ast.stmt] = []
    for statement in tree.body:
        if isinstance(statement, ast.Import):
            statements += [ast.Import([alias]) for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom):
            statements += [ast.ImportFrom(statement.module, [alias], statement.level) for alias in statement.names]
        elif not (isinstance(statement, ast.If) and ast.unparse(statement.test) == "__name__ == '__main__'"):
            statements.append(statement)
    return statements


def _reachable(sources: dict[str, bytes], entry: list[str]) -> dict[str, list[Any]]:
    """Return each module's statements, less the definitions and imports that nothing which runs refers to."""
    reads_docstrings = any(b"__doc__" in source or b"getdoc" in source for source in sources.values())
    try:
        modules = {name: _statements(source, reads_docstrings) for name, source in sources.items()}
    except (SyntaxError, ValueError, RecursionError):
        return {name: [_parse_source(source).fingerprint] for name, source in sources.items()}
    used, unreached = set(entry), [statement for statements in modules.values() for statement in statements]
    while reached := [each for each in unreached if not _names_bound(each) or _names_bound(each) & used]:
        used.update(*map(_names_used, reached))
        unreached = [each for each in unreached if each not in reached]
    if used & {"globals", "eval", "exec", "vars"}:
        unreached = []
    kept = {name: [each for each in statements if each not in unreached] for name, statements in modules.items()}
    return {name: _structure(statements) for name, statements in kept.items() if statements}
