"""The columns of the prices that --keep carries into the rows, such as a sector or a factor."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from recall_pipeline.rows.other_columns import as_numbers
from recall_pipeline.tables.cells import Cells, distinct
from recall_pipeline.tables.table import InputTable

KEPT = "kept "  # A kept column's role is this and its name.


@dataclass
class KeptValues:
    """The kept columns' values in all the files. A line holds a value's place, since its columns hold only floats."""

    values: list[Any] = field(default_factory=list)

    def places(self, table: InputTable, cells: Cells, decimal: str | None) -> np.ndarray:
        """Store a column's values, as numbers if they all are and else as text. Return their places, NaN if blank."""
        spellings, places = distinct(cells)
        numbers = as_numbers(table, spellings, decimal if table.separator else ".")
        values = [text or None for text in spellings.to_pylist()] if numbers is None else numbers.to_pylist()
        is_blank = np.array([value is None for value in values])
        first = len(self.values)
        self.values += values
        return np.where(is_blank[places], np.nan, first + places.astype(float))

    def as_array(self) -> np.ndarray:
        """Return the values, with None as the last."""
        return np.array([*self.values, None], object)
