"""A model's answers laid beside the rows, by key."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from recall_pipeline.rows.ids import positions_of


@dataclass(frozen=True)
class Arm:
    """The lines of one arm, and the row that each is about."""

    lines: pd.DataFrame
    rows: np.ndarray
    size: int

    @classmethod
    def of(cls, table: pd.DataFrame, arm: str, row_ids: pd.Series) -> "Arm":
        lines = table[table["arm"] == arm]
        return cls(lines, positions_of(lines["row_id"], row_ids), len(row_ids))

    @property
    def asked(self) -> np.ndarray:
        return np.bincount(self.rows, minlength=self.size) > 0

    def numbers(self, name: str) -> np.ndarray:
        """Return a numeric column with a value for each row, and NaN where a row has no line."""
        values = np.full(self.size, np.nan)
        values[self.rows] = self.lines[name].to_numpy(float)
        return values

    def texts(self, name: str) -> pd.Series:
        return self.lines[name].astype("str").set_axis(self.rows).reindex(range(self.size))

    @property
    def recalled(self) -> np.ndarray:
        """Each row's recalled outcome: 0 where the model gave none, and NaN where it has not replied."""
        has_replied = np.zeros(self.size, bool)
        has_replied[self.rows] = self.lines["status"] == "replied"
        return np.where(has_replied, np.nan_to_num(self.numbers("signal")), np.nan)
