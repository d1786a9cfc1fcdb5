"""Search rows for hindsight as they are made from prices and texts."""

import math
from itertools import islice

import pandas as pd

from recall_pipeline.leaks.hindsight import find_hindsight, warning_lines
from recall_pipeline.market.building import BuiltRows
from recall_pipeline.market.subject_rows import rows_of
from recall_pipeline.rows.reader import read_rows
from recall_pipeline.study.layout import Layout

_MOST_ROWS = 50_000


def hindsight_warnings(built: BuiltRows) -> list[str]:
    """Return the lines that warn of leaks in these rows. Of very many, only some subjects' are searched."""
    if not built.has_texts or not len(built):  # The prices in a prompt end at its entry.
        return []
    subjects = built.subjects[:: math.ceil(len(built) / _MOST_ROWS)]
    made = pd.DataFrame(islice(rows_of(subjects, built.options.recipe), _MOST_ROWS))
    rows = read_rows(made, Layout(return_unit="fraction", zero_means="flat"))
    return warning_lines(find_hindsight(rows[~rows["is_open"]].reset_index(drop=True)))
