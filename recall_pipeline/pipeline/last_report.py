"""What stays of the last report while models are being scored again, or while the study can't be read."""

from collections.abc import Callable
from pathlib import Path

from recall_pipeline.pipeline.asset import AssetContext, AssetOutput
from recall_pipeline.report import markdown, outdated, overview, page
from recall_pipeline.results.types import ModelResult, Result
from recall_pipeline.stamps import Check
from recall_pipeline.store import Store, read_json_if_any, write_text

STANDINGS = "standings.json"
PAGE = "report.html"


def keeps_last_report(context: AssetContext, result: Result) -> bool:
    """Return whether the last report stays: it has results, and this one lacks them as models are unfinished."""
    statuses = {model.status for model in result.unfinished}
    if statuses == {"failed"} and any(model.live and model.live.rows for model in result.unfinished):
        return False  # A retired model will never finish, and its live record needs no provider.
    last = (read_json_if_any(context.store.root / "result.json", dict) or {}).get("models", ())
    if result.unfinished and not result.ranked and any(model.get("rank") for model in last):
        return True
    return not result.scored and any(model.get("memory") for model in last)


def mark(path: Path, marked: Callable[[str], str]) -> list[Path]:
    """Rewrite the file's text with `marked`. Return a list of the file, which is empty if there is none."""
    if not path.exists():
        return []
    text = path.read_text("utf-8", "replace")
    if marked(text) != text:
        write_text(path, marked(text))
    return [path]


def _earlier_results(store: Store) -> list[Result]:
    """Return the last standings, and then the last published result. They differ if the last report was kept."""
    found = [read_json_if_any(path, Result) for path in (store.folder(None) / STANDINGS, store.root / "result.json")]
    return [result for result in found if result]


def with_last_known(result: Result, store: Store) -> Result:
    """Return the result with the last known verdict of each model that now has none."""
    for earlier in _earlier_results(store):
        result = outdated.with_last_known(result, earlier)
    return result


def on_unreadable_study(store: Store, message: str) -> AssetOutput:
    """Mark the reports as outdated, and return the error above the last results, with every model outdated."""
    earlier = _earlier_results(store)
    models = [
        ModelResult(model.model, "outdated", model.cutoff, model.cutoff_basis, model.provider)
        for model in (earlier[0].models if earlier else [])
        if model.status != "unusable"
    ]
    last = with_last_known(Result("", store.is_trial, "", models), store)
    mark(store.root / "top3.md", markdown.marked_outdated)
    mark(store.root / PAGE, page.marked_outdated)
    return AssetOutput(
        [],
        notes=overview.last_known(last) | {"status": f"Failed: {message}"},
        checks=overview.checks(last) | {overview.STATUS_CHECK: Check(False, message, grave=True)},
    )
