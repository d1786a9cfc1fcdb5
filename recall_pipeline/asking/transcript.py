"""What one model was sent for one row, and all that it replied, read back from the reply cache."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import pandas as pd

from recall_pipeline.asking.metadata import AnswerMetadata
from recall_pipeline.asking.wording import as_asked, grouped
from recall_pipeline.backends.protocol import Exchange
from recall_pipeline.backends.registry import open_stored_replies
from recall_pipeline.errors import InputError
from recall_pipeline.text import printable


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)


@dataclass(frozen=True, repr=False)
class Transcript:
    """A row is asked more than once if its first reply was cut off or unreadable. The last exchange gave the signal."""

    model: str
    row_id: str
    exchanges: list[Exchange]

    @property
    def request(self) -> Any:
        return self.exchanges[-1].request

    @property
    def reply(self) -> Any:
        return self.exchanges[-1].reply

    def __repr__(self) -> str:
        parts = [f"{self.model} on the row {self.row_id}"]
        for request, reply in self.exchanges:
            parts += [f"Request:\n{_as_text(request)}", f"Reply:\n{_as_text(reply)}"]
        return printable("\n\n".join(parts), keep_lines=True)


def transcript_of(metadata: AnswerMetadata, questions: BinaryIO, cache: Path, row_id: str) -> Transcript:
    """Return the stored exchanges behind a model's forecast for a row. `questions` is questions.parquet."""
    backend = open_stored_replies(metadata.source, metadata.abilities, cache)
    question = pd.read_parquet(questions, filters=[("arm", "=", "forecast"), ("row_id", "=", row_id)])
    if question.empty:
        raise InputError(f"There is no row {row_id!r} with a prompt. Take an id from the records' row_id.")
    (group,) = grouped(as_asked(question.assign(tokens=False), backend), backend)
    exchanges = backend.exchanges(group.ask)
    if not exchanges:
        raise InputError(f"{cache} holds no reply of {metadata.source.id} to the row {row_id!r}.")
    return Transcript(metadata.source.id, row_id, exchanges)
