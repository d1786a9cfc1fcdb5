"""The columns of a study's table of rows, whether a file of rows or a file of answers gave them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

_REQUIRED = None

# Each column in its order, with the value that it has where a file doesn't give it.
ROW_COLUMNS: dict[str, Any] = {
    "row_id": _REQUIRED,
    "prompt": "",
    "text": "",  # The part of the prompt to score for memory, or '' for all of it.
    "target_direction": _REQUIRED,  # 1, 0 or -1. That of an open row means nothing.
    "is_open": _REQUIRED,  # It has no outcome yet.
    "date": _REQUIRED,  # The days of the entry and the exit, as they were written.
    "outcome_date": _REQUIRED,
    "entry_time": _REQUIRED,  # The moments that put rows in order.
    "exit_time": _REQUIRED,
    "deadline": _REQUIRED,  # The last moment at which an answer is live, in UTC.
    "earliest": _REQUIRED,  # The date, or the first day that an undated row can have.
    "horizon": _REQUIRED,  # The study's setting, or 0.
    "subject": "",
    "subject_id": "",  # It stays the same when the subject's ticker changes.
    "return": np.nan,
    "tradable_return": np.nan,  # From the first price that could be traded once the answer was due.
    "masked_prompt": "",
    "yes_no": False,
}
RETURN_COLUMNS = ["return", "tradable_return"]
# Those that an open row lacks.
OUTCOME_COLUMNS = ["target_direction", *RETURN_COLUMNS]


def row_table(columns: Mapping[str, Any]) -> pd.DataFrame:
    """Return a table of rows from those of `columns` that a row has, with the defaults for the others."""
    return pd.DataFrame(
        {name: columns[name] if name in columns or blank is _REQUIRED else blank for name, blank in ROW_COLUMNS.items()}
    )
