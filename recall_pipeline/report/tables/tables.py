"""A table as plain text with a note, and what all tables share. Every format escapes the text in its own way."""

from collections.abc import Sequence
from typing import NamedTuple

from recall_pipeline.report.formatting import (
    NONE,
    ROWS_WORTH_QUOTING,
)
from recall_pipeline.results.types import ModelResult, Result


class TextTable(NamedTuple):
    title: str
    lines: list[list[str]]
    note: str = ""


def table_of(title: str, lines: Sequence[dict[str, str]], note: str = "") -> list[TextTable]:
    """Without the columns that hold nothing, and not at all if it has no line."""
    names = [name for name in (lines[0] if lines else ()) if any(line[name] not in ("", NONE) for line in lines)]
    return [TextTable(title, [names, *([line[name] for name in names] for line in lines)], note)] if lines else []


def label(model: ModelResult) -> str:
    remarks = []
    if model.status == "planted":
        remarks.append("planted on purpose")
    if model.answered_as:
        remarks.append(f"answered as {model.answered_as}")
    if model.assessment and model.assessment.constant is not None:
        remarks.append("constant")
    return f"{model.model} ({', '.join(remarks)})" if remarks else model.model


def has_enough_clean_rows(model: ModelResult) -> bool:
    """Whether its figures on clean rows are shown. A ranked model's are, since the study set that minimum itself."""
    if model.status == "waiting":  # It may have many rows, all on a few dates.
        return False
    return bool(model.rank) or (model.clean is not None and model.clean.rows >= ROWS_WORTH_QUOTING)


def naive_order(result: Result) -> list[ModelResult]:
    return sorted(result.scored, key=lambda m: -m.all_rows.ic.value if m.all_rows and m.all_rows.ic else 2)
