"""Turn a security's lines into its series, with levels adjusted for the splits and dividends in its file."""

import numpy as np
import pandas as pd

from recall_pipeline.market.read_log import ReadLog
from recall_pipeline.market.series import Lines, Series, usual_spacing, weekdays_missed

_SMALLEST_GROWTH = 1e-12
# A stated return differs from the closes' by rounding alone up to a bound that lies between these.
_ROUNDING = (1e-4, 1e-3)
# A factor that changes by this much shows in the closes, whatever else happened that day.
_VISIBLE_CHANGE = 0.1


def make_series(lines: Lines, weekdays: np.ndarray, read_log: ReadLog) -> Series | None:
    """Return a security's series, or None if it has no value.

    `lines` has one line a day, and `weekdays` are those for which any security has one.
    """
    kept = lines.has_value()
    if not kept.any():
        return None
    valued = lines if kept.all() else lines.at(kept)
    name, days, names = lines.name, valued.days, valued.names
    columns = valued.columns
    if lines.value_roles == ["return"]:
        levels = np.cumprod(np.maximum(1 + columns["return"], _SMALLEST_GROWTH))
        return Series(name, "returns", days, levels, levels, None, np.cumsum(~kept, dtype=np.int32)[kept], names)
    unknown_returns = np.zeros(len(days), np.int32)
    if "close" not in columns:
        read_log.note(
            "Adjusted closes are restated by later dividends and splits, so the prompts show them rebased to 100. "
            "Add the unadjusted closes to show those."
        )
        levels, opens = columns["adjusted"], columns.get("adjusted_open")
        return Series(name, "adjusted", days, levels, levels, opens, unknown_returns, names)
    closes = columns["close"]
    visible_splits, restated_splits = _splits(closes, columns["splits"]) if "splits" in columns else (None, None)
    levels = columns["adjusted"] if "adjusted" in columns else _rescaled(valued, visible_splits, read_log)
    if lines.columns.keys() & {"return", "change"} and (closes > 0).all():
        levels, unknown_returns = _following_returns(lines, kept, levels, weekdays, read_log)
    opens = columns.get("open")
    if opens is not None and levels is not closes:
        opens = opens * levels / columns.get("restated", closes)
    opens = columns.get("adjusted_open", opens)
    if restated_splits is not None:
        # Yahoo divides even its unadjusted closes by later splits, and a low price would give those away.
        known = closes * restated_splits
        closes = np.where(restated_splits == 1, closes, np.where(known < 1, known.round(4), known.round(2)))
    return Series(name, "closes", days, levels, closes, opens, unknown_returns, names)


def _filled(factors: np.ndarray) -> np.ndarray:
    return pd.Series(np.where(factors > 0, factors, np.nan)).ffill().bfill().fillna(1).to_numpy()


def _rescaled(lines: Lines, splits: np.ndarray | None, read_log: ReadLog) -> np.ndarray:
    """Return the closes, adjusted by the file's factors or by its splits."""
    levels, columns = lines.columns["close"], lines.columns
    if "divisor" in columns:
        levels = levels / _filled(columns["divisor"])
    elif splits is not None:
        levels = levels / splits
    if "multiplier" in columns:
        return _multiplied(lines, levels, _filled(columns["multiplier"]), read_log)
    if "split_ratio" in columns and splits is None:
        ratios = np.where(columns["split_ratio"] > 0, columns["split_ratio"], 1)
        return _multiplied(lines, levels, np.cumprod(ratios), read_log)
    return levels


def _multiplied(lines: Lines, levels: np.ndarray, factors: np.ndarray, read_log: ReadLog) -> np.ndarray:
    """Return the levels times the factors, divided by them or unchanged: whichever makes them jump least.

    Vendors use one name for a factor and for its inverse, and some put it beside closes that hold it already.
    """
    changes = np.diff(np.log(factors))
    visible = np.flatnonzero(np.abs(changes) > _VISIBLE_CHANGE)
    if not len(visible) or not (levels > 0).all():
        return levels * factors
    moves = np.diff(np.log(levels))[visible]
    power = min((1, 0, -1), key=lambda power: np.abs(moves + power * changes[visible]).sum())
    if power == 0:
        read_log.note_count(
            1,
            "subject(s) whose closes don't move when their adjustment factor does",
            f"{lines.name} on {lines.days[visible[0] + 1]}",
            "They are taken to be adjusted already, so their prompts may show later splits. Give unadjusted closes.",
        )
    return levels * factors**power


def _following_returns(
    lines: Lines, kept: np.ndarray, levels: np.ndarray, weekdays: np.ndarray, read_log: ReadLog
) -> tuple[np.ndarray, np.ndarray]:
    """Return levels that grow by the file's own returns, and the running count of unknown returns."""
    places = np.flatnonzero(kept)
    is_crsp = "return" in lines.columns
    closes = lines.columns["close"][kept]
    unknown_returns = np.zeros(len(places), np.int32)
    if len(places) < 2:
        return levels, unknown_returns
    growths = 1 + lines.columns["return" if is_crsp else "change"]
    if is_crsp:
        growths[~kept & np.isnan(growths)] = 1  # After days without a price, CRSP's return covers them all.
    stated = np.multiply.reduceat(growths[: places[-1] + 1], places[:-1] + 1)
    moves = levels[1:] / levels[:-1]
    errors = np.minimum(np.abs(stated - moves), np.abs(stated - closes[1:] / closes[:-1]))
    if np.isnan(errors).all():
        return levels, unknown_returns
    differs = errors > np.clip(5 * np.nanmedian(errors), *_ROUNDING)
    followed = ~np.isnan(stated) if is_crsp else differs
    if usual_spacing(lines.days) <= 4:
        # After a line that was taken out, a day's return is not the return since the line before.
        missed = np.r_[0, np.cumsum(weekdays_missed(lines.days, weekdays))]
        in_doubt = differs & (np.diff(missed[places]) > 0)
        followed = followed & ~in_doubt
        unknown_returns[1:] = np.cumsum(in_doubt)
    if not followed.any():
        return levels, unknown_returns
    if not is_crsp:
        at = np.where(followed, errors, 0).argmax()
        read_log.note_count(
            followed.sum(),
            "day(s) on which a file's own return is not the move of its closes",
            f"{lines.name} on {lines.days[places[at + 1]]}: {stated[at] - 1:+.2%}, not {moves[at] - 1:+.2%}",
            "Labels follow the file's return. To follow the closes, name them with --value-column.",
        )
    growth = np.maximum(np.where(followed, stated, moves), _SMALLEST_GROWTH)
    return closes[0] * np.cumprod(np.r_[1, growth]), unknown_returns


def _splits(closes: np.ndarray, splits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return for each day the product of the later splits at which the closes jump, and of the other ones."""
    ratios = np.where(splits[1:] > 0, splits[1:], 1)
    moves = np.abs(closes[1:] / closes[:-1])
    jumps = (np.abs(np.log(moves * ratios)) < np.abs(np.log(moves))) & (np.abs(np.log(ratios)) > 0.2)
    return _product_of_later(np.where(jumps, ratios, 1)), _product_of_later(np.where(jumps, 1, ratios))


def _product_of_later(ratios: np.ndarray) -> np.ndarray:
    return np.r_[np.cumprod(ratios[::-1])[::-1], 1]
