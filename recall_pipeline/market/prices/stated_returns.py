"""Whether a column beside the closes holds their returns, and in which unit.

A column called `return` may as well hold tomorrow's return, or the day's from its open."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from recall_pipeline.market.prices.column_roles import Fields
from recall_pipeline.market.read_log import ReadLog
from recall_pipeline.tables.table import InputTable

# Returns fit the closes if their usual error is under this share of the usual move.
_LARGEST_ERROR = 0.2


def with_stated_returns(table: InputTable, lines: pd.DataFrame, fields: Fields, read_log: ReadLog) -> Fields:
    """Leave in `lines` a column `change` of fractions, if any fits the closes. Returns the fields still in use."""
    stated = {role: lines.pop(role).to_numpy() for role in ("change", "previous") if role in lines}
    others = {role: name for role, name in fields.items() if role not in stated}
    if not stated:
        return others
    series_ids, closes = lines["series_id"].to_numpy(), lines["close"].to_numpy()
    order = np.lexsort((lines["day"].to_numpy(), series_ids))
    before, after = order[:-1], order[1:]
    comparable = (series_ids[before] == series_ids[after]) & (closes[before] > 0) & (closes[after] > 0)
    before, after = before[comparable], after[comparable]
    moves = np.full(len(lines), np.nan)
    moves[after] = closes[after] / closes[before] - 1
    moves[moves == 0] = np.nan  # A return of 0 fits in every unit.
    opens = lines["open"].to_numpy() if "open" in lines else None
    for role, values in stated.items():
        candidates = [closes / values - 1] if role == "previous" else _in_each_unit(values)
        returns = min(candidates, key=lambda candidate: _error(candidate, moves))
        if _error(returns, moves) < _LARGEST_ERROR and not _starts_at_the_open(returns, moves, closes, opens):
            lines["change"] = returns
            return others | {role: fields[role]}
    if not np.isnan(moves).all():
        listed = " and ".join(repr(fields[role]) for role in stated)
        read_log.note(f"Labels don't follow {listed}: the closes move otherwise on most lines", f" of {table.place}.")
    return others


def _in_each_unit(values: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the values read as fractions and as percentages, each as simple and as log returns."""
    for fractions in (values, values / 100):
        yield fractions
        yield np.expm1(np.minimum(fractions, 100))


def _error(returns: np.ndarray, moves: np.ndarray) -> float:
    """Return the median error as a share of the move, or infinity if nothing can be compared."""
    shares = np.abs(returns / moves - 1)
    shares = shares[~np.isnan(shares)]
    return float(np.quantile(shares, 0.5, method="lower")) if len(shares) else np.inf


def _starts_at_the_open(returns: np.ndarray, moves: np.ndarray, closes: np.ndarray, opens: np.ndarray | None) -> bool:
    """Return whether the returns fit the move from the day's open better than from the last close.

    Where a market seldom shuts, such returns fit the closes on most days, and miss its weekends.
    """
    if opens is None:
        return False
    from_open, from_close = np.abs(returns - (closes / opens - 1)), np.abs(returns - moves)
    return bool((from_open < from_close - 1e-4).sum() > (from_close < from_open - 1e-4).sum())
