"""Run a study through Dagster, from the command line or from Python."""

import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pandas as pd

from recall_pipeline.api.results import Results, load
from recall_pipeline.errors import InputError, ModelError
from recall_pipeline.garbage import collecting_less_often
from recall_pipeline.locations import study_path
from recall_pipeline.pipeline.asset import AssetContext
from recall_pipeline.pipeline.failures import Problem
from recall_pipeline.pipeline.running import bring_up_to_date, chosen_models, context_with_budget, exclusive_access
from recall_pipeline.pipeline.workload import Workload
from recall_pipeline.results.types import Result
from recall_pipeline.rows.imported.predictions import AnswerFile
from recall_pipeline.rows.reader import read_rows
from recall_pipeline.store import Store, folder_name, write_users_frame
from recall_pipeline.study.function_hash import FunctionHash
from recall_pipeline.study.given import GivenStudy, held
from recall_pipeline.study.load import Overrides, checked_settings, read_tables
from recall_pipeline.study.providers import PYTHON
from recall_pipeline.study.python_code import PythonCode


def run_study(
    context: AssetContext,
    overrides: Overrides,
    model_ids: Sequence[str],
    set_up_process: Callable[[], None] | None = None,
    files: dict[Path, AnswerFile] | None = None,
) -> tuple[Result, int]:
    """Run what is outdated, in the output folder's own history. Return the result and the exit code."""

    def launch(context: AssetContext, workload: Workload) -> dict[str, Problem]:
        # Dagster takes seconds to import, and an unchanged study doesn't need it.
        from recall_pipeline.orchestration.launch import launch_standalone

        with warnings.catch_warnings():
            # Dagster can't close its own event loop, which we don't use, while a notebook's is running.
            warnings.filterwarnings("ignore", "coroutine 'BaseEventLoop.shutdown_asyncgens'", RuntimeWarning)
            return launch_standalone(context, workload, overrides, set_up_process)

    return bring_up_to_date(context, model_ids, launch, files)


class _Arguments:
    """Turns the arguments of `run` into a study's tables, and sets aside the DataFrames and functions among them."""

    def __init__(self, store: Store) -> None:
        self._folder = store.folder(None) / "given"
        self.frames: dict[Path, pd.DataFrame] = {}
        self.functions: dict[str, Callable[..., Any]] = {}

    def file(self, value: Any, name: str) -> Any:
        """Return the name of the file that a DataFrame will be written to, or the whole of a path."""
        if isinstance(value, pd.DataFrame):
            path = self._folder / f"{folder_name(name)}.parquet"
            self.frames[path] = value
            return str(path)
        return str(Path(value).absolute()) if isinstance(value, str | Path) else value

    def model(self, given: Mapping[str, Any]) -> dict[str, Any]:
        if not isinstance(given, Mapping):
            raise InputError('`models` must be a list of dicts, such as [{"id": "gpt-4o", "provider": "openai"}].')
        table = {key: value for key, value in given.items() if value is not None}
        if "predictions" in table:
            table["predictions"] = self.file(table["predictions"], f"answers of {table.get('id')}")
        if "call" in table:
            table.setdefault("provider", PYTHON)
        if callable(function := table.get("call")):
            self.functions[str(table.get("id"))] = function
            table["call"] = _call_of(function)
        return table

    def tables(self, keys: Mapping[str, Any]) -> dict[str, Any]:
        tables = {key: value for key, value in keys.items() if value is not None}
        for key in tables.keys() & {"rows", "is_memorized", "oos_control"}:
            tables[key] = self.file(tables[key], key)
        if "models" in tables:
            tables["models"] = [self.model(each) for each in tables["models"]]
        return tables


def _call_of(function: Callable[..., Any]) -> str:
    """Return what stands for a function where a study file has "module:function"."""
    name = getattr(function, "__name__", type(function).__name__)
    return f"__main__:{name if re.fullmatch(r'[A-Za-z_][A-Za-z_0-9]*', name) else 'function'}"


def _hold_given_study(stack: ExitStack, path: Path, tables: dict[str, Any], store: Store, keys: dict[str, Any]) -> str:
    """Check the study that these tables and keys make, store its DataFrames, and return its name in memory."""
    arguments = _Arguments(store)
    settings = checked_settings("run", tables | arguments.tables(keys))
    if isinstance(keys["rows"], pd.DataFrame):
        read_rows(keys["rows"], settings)  # So that an error names the DataFrame, and the folder stays as it was.
    codes = {}
    for model_id, function in arguments.functions.items():
        found = FunctionHash(function, model_id)
        stack.callback(found.note_changes)
        home, fingerprint = path.parent.resolve(), f"code-{found.value[:16]}"
        codes[model_id] = PythonCode(_call_of(function), home, fingerprint=fingerprint, function=function)
    stack.enter_context(exclusive_access(store))
    for file, frame in arguments.frames.items():
        write_users_frame(file, frame)
    return stack.enter_context(held(GivenStudy(settings, codes)))


@collecting_less_often()
def run(
    study: Path | str | None = None,
    *,
    rows: pd.DataFrame | Path | str | None = None,
    models: Sequence[Mapping[str, Any]] | None = None,
    out: Path | str = "out",
    **settings: Any,
) -> Results:
    """Run a study as the command `run` does, and return its results.

    `rows`, `models` and `settings` take the place of the same keys in the study file, which isn't needed if they say
    enough. A model's `call` may be a function. If a model fails, the others' results are written, and ModelError is
    raised.
    """
    store, keys = Store.at(out), {"rows": rows, "models": models, **settings}
    has_file = study is not None or models is None
    path = study_path(study) if has_file else Path("run()")
    with ExitStack() as stack:
        overrides = Overrides()
        if any(value is not None for value in keys.values()):
            overrides = Overrides(
                given=_hold_given_study(stack, path, read_tables(path) if has_file else {}, store, keys)
            )
        context = stack.enter_context(context_with_budget(path, store.root, overrides))
        result, _ = run_study(context, overrides, chosen_models(context, None))
        if result.unfinished:
            problems = [f"{model.model}: {model.reason}" for model in result.unfinished]
            raise ModelError("\n".join([*problems, f"Any other model's results are in load({str(out)!r})."]))
        return load(store.root)
