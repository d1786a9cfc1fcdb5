"""An output folder's results, for Python and for a notebook."""

import html
import io
import json
from functools import cached_property
from pathlib import Path

import pandas as pd

from recall_pipeline.asking.metadata import ANSWER_METADATA, AnswerMetadata
from recall_pipeline.asking.transcript import Transcript, transcript_of
from recall_pipeline.errors import InputError
from recall_pipeline.report import markdown, notes, terminal
from recall_pipeline.results.exports import summary
from recall_pipeline.results.types import Result
from recall_pipeline.store import FORMAT_VERSION, Store, read_json, read_json_if_any

_FRAME_HEIGHT = 900


def _earlier_summary(out: Path) -> pd.DataFrame:
    if (out / "summary.csv").exists():
        return pd.read_csv(out / "summary.csv", dtype={"model": "str"})
    return pd.DataFrame(read_json(out / "result.json", dict)["models"], columns=["model", "status", "rank"])


class Results:
    """What a run wrote. It keeps its own copy of the tables and the report, which a later run leaves as they are.

    `verdict` is the result in one sentence, and `summary` is the table of summary.csv, best model first. If a
    later run left no model with a result, these are the last results that there were, and `is_outdated` is true.
    """

    def __init__(self, out: Path | str) -> None:
        self._store = Store.at(out)
        self.out = self._store.root
        if not (self.out / "result.json").exists():
            raise InputError(f"{self.out} has no result.json. Name the output folder of a `run` or an `audit`.")
        top3 = self.out / "top3.md"
        self.is_outdated = top3.exists() and markdown.is_marked_outdated(top3.read_text("utf-8", "replace"))
        self._notice = f"{notes.OUTDATED} " if self.is_outdated else ""
        self.verdict: str = self._notice + read_json(self.out / "result.json", dict)["verdict"]
        # An earlier release's result lacks figures that today's has, so its own summary.csv is shown.
        is_earlier = json.loads((self.out / "result.json").read_bytes()).get("format_version") != FORMAT_VERSION
        self._result = None if is_earlier else read_json(self.out / "result.json", Result)
        self.summary = summary(self._result) if self._result else _earlier_summary(self.out)
        rows = self._store.folder(None) / "evaluation_rows.parquet"
        files = {"records": self.out / "records.parquet", "rows": rows, "report": self.out / "report.html"}
        files["questions"] = rows.with_name("questions.parquet")
        self._files = {name: path.read_bytes() for name, path in files.items() if path.exists()}
        self._answered_by = {
            model: read_json_if_any(self._store.folder(model) / ANSWER_METADATA, AnswerMetadata)
            for model in self.summary["model"]
        }

    @cached_property
    def records(self) -> pd.DataFrame:
        """The table of records.parquet, with each row's prompt: a line for each model and row."""
        if "records" not in self._files:
            raise InputError(f"{self.out} has no records.parquet. Run the study again.")
        records = pd.read_parquet(io.BytesIO(self._files["records"]))
        if "rows" not in self._files or "prompt" in records:
            return records
        prompts = pd.read_parquet(io.BytesIO(self._files["rows"]), columns=["row_id", "prompt"])
        return records.assign(prompt=records["row_id"].map(prompts.set_index("row_id")["prompt"]))

    def show(self, model: str, row_id: str | int) -> Transcript:
        """Return the exact request that this model was sent for this row, and its whole reply. It calls no model."""
        metadata = self._answered_by.get(model)
        if metadata is None or "questions" not in self._files:
            known = ", ".join(key for key, each in self._answered_by.items() if each)
            raise InputError(f"{self.out} has no answers of {model!r}. Choose from: {known}.")
        return transcript_of(metadata, io.BytesIO(self._files["questions"]), self._store.cache, str(row_id))

    def __repr__(self) -> str:
        return self._notice + terminal.short_report(self._result) if self._result else self.verdict

    def _repr_html_(self) -> str | None:
        """Return the report in a frame, which keeps its styles and the notebook's apart, and lets no script run."""
        if "report" not in self._files:
            return None
        # A link to a section would otherwise lead to the notebook's own address.
        page = self._files["report"].decode().replace("<head>", '<head><base href="about:srcdoc">', 1)
        style = f"width: 100%; height: {_FRAME_HEIGHT}px; border: 0"
        return f'<iframe title="The report" sandbox style="{style}" srcdoc="{html.escape(page)}"></iframe>'


def load(out: Path | str = "out") -> Results:
    """Return the results in an output folder, whether `run`, `audit` or Dagster wrote it."""
    return Results(out)
