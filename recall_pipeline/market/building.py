"""From prices and texts to rows. The command `rows` and Python's `make_rows` both call `build_rows`."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from recall_pipeline.errors import InputError
from recall_pipeline.market.events import event_rows
from recall_pipeline.market.notes import notes_on_open_rows, unused_options
from recall_pipeline.market.options import RowOptions
from recall_pipeline.market.prices.price_series import read_prices
from recall_pipeline.market.read_log import ReadLog, abridged
from recall_pipeline.market.source_files import FileOrFrame
from recall_pipeline.market.steps import step_rows
from recall_pipeline.market.subject_rows import Row, SubjectRows, add_columns_of_the_prices, rows_of
from recall_pipeline.market.texts import TextReader
from recall_pipeline.rows.advice import advise_on_rows, on_survivors
from recall_pipeline.rows.labels import DIRECTIONS

# The advice rests on an even sample of at most so many rows.
ADVICE_ROWS = 100_000
_SAMPLED_COLUMNS = ["prompt", "target_direction", "date"]


@dataclass
class BuiltRows:
    """Rows that are worded only as they are iterated over, so that there may be more than memory holds."""

    subjects: list[SubjectRows]
    options: RowOptions
    has_texts: bool
    read_log: ReadLog
    _sample: list[tuple] = field(default_factory=list)

    def __len__(self) -> int:
        return sum(len(rows.days) for rows in self.subjects)

    @property
    def _stride(self) -> int:
        return math.ceil(len(self) / ADVICE_ROWS)

    def __iter__(self) -> Iterator[Row]:
        """Yield the rows by date and subject, and keep a sample of them for `notes`."""
        self._sample = []
        stride = self._stride
        for place, row in enumerate(rows_of(self.subjects, self.options.recipe)):
            if place % stride == 0:
                self._sample.append(tuple(row[name] for name in _SAMPLED_COLUMNS))
            yield row

    def require_some(self) -> None:
        if len(self):
            return
        recipe = self.options.recipe
        steps = max(recipe.history, 1) + recipe.horizon
        need = "a text needs prices after it" if recipe.events else f"a subject needs {steps} steps without a gap"
        raise InputError(
            f"No row can be made: {need}. See what was left out, and check --every, --history and --start."
        )

    def summary(self) -> str:
        """Return the rows' first and last dates, and how many have each label."""
        days = np.concatenate([rows.days for rows in self.subjects])
        directions = np.concatenate([rows.directions[~rows.is_open] for rows in self.subjects])
        counts = {word: (directions == sign).sum() for word, sign in DIRECTIONS.items()}
        counts["open"] = len(self) - len(directions)
        mix = ", ".join(f"{count:,} {word}" for word, count in counts.items() if count)
        return f"{days.min()} to {days.max()}: {mix}"

    def notes(self) -> list[str]:
        """Return what the user should know of the rows, the files and the options. Iterate over the rows first."""
        notes = self._advice()
        if len(self) and self.options.recipe.with_open_rows:
            notes += notes_on_open_rows(self.subjects, self.options.recipe)
        unused = unused_options(self.options, self.has_texts, self.read_log.applied)
        return [*notes, *self.read_log.notes.values(), *unused]

    def _advice(self) -> list[str]:
        resolved = pd.DataFrame(self._sample, columns=_SAMPLED_COLUMNS).dropna(subset="target_direction")
        if resolved.empty:
            return []
        prefix = f"Of one row in {self._stride}: " if self._stride > 1 else ""
        names = pd.Categorical([rows.series.subject_id or rows.series.name for rows in self.subjects])
        subjects = np.repeat(names.codes, [len(rows.days) for rows in self.subjects])
        survivors = on_survivors(subjects, np.concatenate([rows.days for rows in self.subjects]))
        return [*(prefix + line for line in advise_on_rows(resolved)), *survivors]


def build_rows(
    prices: Sequence[FileOrFrame], texts: Sequence[FileOrFrame], options: RowOptions, read_log: ReadLog
) -> BuiltRows:
    """Read the prices and any texts, and return their rows. `read_log` learns how each was read, even on an error."""
    recipe = options.recipe
    all_prices = read_prices(prices, options.prices, recipe, read_log)
    all_texts = None
    if texts:
        names = [series.name for series in all_prices.series]
        all_texts = TextReader(options.texts, options.prices, names, read_log, recipe.events).read(texts)
        if not len(all_texts.text):
            read_log.note(
                f"No text names a subject of the prices ({abridged(names)}). A file of one instrument gives it its own "
                "name, unless --subject gives another."
            )
    if recipe.events and all_texts:
        subjects = event_rows(all_prices, all_texts, recipe, read_log)
    else:
        subjects = step_rows(all_prices, all_texts, recipe, read_log)
    add_columns_of_the_prices(subjects)
    return BuiltRows(subjects, options, bool(texts), read_log)
