"""Rows go to their file as they are made, so that the output may be larger than memory."""

from collections.abc import Iterable
from itertools import islice
from pathlib import Path

import msgspec

from recall_pipeline.market.plan import Row
from recall_pipeline.store import replacing


def write_rows(path: Path, rows: Iterable[Row]) -> None:
    encoder, remaining = msgspec.json.Encoder(), iter(rows)
    with replacing(path) as scratch, scratch.open("wb") as file:
        while batch := list(islice(remaining, 2000)):
            file.write(encoder.encode_lines(batch))
