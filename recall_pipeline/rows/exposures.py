"""Each row's factors and group, from whichever of the study's files have those columns."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from recall_pipeline.errors import InputError
from recall_pipeline.rows.other_columns import OtherColumns
from recall_pipeline.study.layout import Layout
from recall_pipeline.tables.subjects import subject_key

# Two files may round one value differently. This is a share of the value, or of the factor's median size.
_ROUNDING = 1e-3


class PlacedColumns(NamedTuple):
    """A file's other columns, and for each of its lines the position of its row."""

    others: OtherColumns
    positions: np.ndarray


def exposures_of(files: Sequence[PlacedColumns], row_count: int, layout: Layout) -> pd.DataFrame:
    """Return a float column for each factor, NaN where it is blank, and the groups as text, '' where blank."""
    columns = {}
    for name in layout.exposure_names:
        having = [file for file in files if name in file.others.exposures]
        if not having:
            places = "; ".join(f"{file.others.place} has {file.others.listed}" for file in files)
            key = "groups" if name == layout.groups else "factors"
            raise InputError(f"`{key}` names {name!r}, which is no column: {places}. Add it, or correct the name.")
        gather = _groups if name == layout.groups else _factor
        columns[name] = gather(name, having, row_count)
    return pd.DataFrame(columns, pd.RangeIndex(row_count))


def _factor(name: str, files: Sequence[PlacedColumns], row_count: int) -> np.ndarray:
    by_row = np.full(row_count, np.nan)
    for file in files:
        values = file.others.exposures[name].to_numpy()
        _fill_blanks(by_row, file.positions, values)
        known = by_row[file.positions]
        unequal = np.flatnonzero(np.abs(values - known) > 0)
        if len(unequal):
            size = np.maximum(np.abs(known[unequal]), np.nanmedian(np.abs(by_row)))
            differing = unequal[np.abs(values[unequal] - known[unequal]) > _ROUNDING * size]
            if len(differing):
                line = differing[0]
                raise _disagreement(file.others, line, name, f"{values[line]:g}", f"{known[line]:g}")
    _require_some(name, files, by_row)
    return by_row


def _groups(name: str, files: Sequence[PlacedColumns], row_count: int) -> pd.Categorical:
    by_row = np.full(row_count, np.nan)
    names: list[str] = []
    codes: dict[str, float] = {"": np.nan}
    for file in files:
        groups = file.others.exposures[name].cat
        for group in groups.categories:
            if subject_key(group) not in codes:
                codes[subject_key(group)] = len(names)
                names.append(group)
        values = np.array([codes[subject_key(group)] for group in groups.categories], float)[groups.codes]
        _fill_blanks(by_row, file.positions, values)
        known = by_row[file.positions]
        differing = np.flatnonzero(np.abs(values - known) > 0)
        if len(differing):
            line = differing[0]
            own, other = (repr(names[int(code)][:40]) for code in (values[line], known[line]))
            raise _disagreement(file.others, line, name, own, other)
    _require_some(name, files, by_row)
    return pd.Categorical.from_codes(np.nan_to_num(by_row, nan=len(names)).astype(int), [*names, ""])


def _fill_blanks(by_row: np.ndarray, positions: np.ndarray, values: np.ndarray) -> None:
    """Give each row that has no value yet that of its first line with one."""
    lines = np.flatnonzero(~np.isnan(values) & np.isnan(by_row[positions]))[::-1]
    by_row[positions[lines]] = values[lines]


def _disagreement(others: OtherColumns, line: int, name: str, own: str, other: str) -> InputError:
    return InputError(
        f"{others.place}: {others.unit} {others.numbers[line]}: {name!r} is {own} here, and {other} where the same "
        "row comes earlier or in another file. It must describe the row, and not one model's answer. "
        "Correct it, or name another column."
    )


def _require_some(name: str, files: Sequence[PlacedColumns], by_row: np.ndarray) -> None:
    if np.isnan(by_row).all():
        raise InputError(f"{files[0].others.place}: {name!r} is blank on every row. Fill it in, or don't name it.")
