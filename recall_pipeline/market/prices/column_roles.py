"""The role of each column that describes one instrument."""

from recall_pipeline.market.options import PriceLayout
from recall_pipeline.market.prices.kept_columns import KEPT
from recall_pipeline.market.source_files import named
from recall_pipeline.tables import names
from recall_pipeline.tables.names import first_of, word
from recall_pipeline.tables.table import InputTable

# A column's name by its role.
Fields = dict[str, str]

VALUE_ROLES = ("close", "adjusted", "return")
HALT_ROLES = ("halted", "not_trading", "no_volume")
MARK_ROLES = ("delisted", "final_return", "unfinished", *HALT_ROLES)
# The other roles, as the account of a file calls them.
OTHER_ROLES = {
    "open": "opens",
    "adjusted_open": "opens",
    "restated": "the opens' scale",
    "splits": "splits",
    "split_ratio": "splits",
    "divisor": "factors",
    "multiplier": "factors",
    "change": "corporate actions",
    "previous": "corporate actions",
    "delisting_return": "delisting returns",
    "delisted": "delistings",
    "final_return": "delistings",
    "halted": "halts",
    "not_trading": "halts",
    "no_volume": "halts",
    "unfinished": "unfinished bars",
}

_Found = dict[str, str | None]


def find_fields(table: InputTable, layout: PriceLayout, offered: list[str]) -> Fields:
    """Return the name of the column that has each role, among those offered."""
    value = named(table, layout.value_column, "--value-column")
    shown = named(table, layout.shown_column, "--shown-column")
    opens = named(table, layout.open_column, "--open-column") or first_of(offered, names.OPENS)
    # Without opens, a `value` is the series itself. Beside them it may be the value traded.
    preferred = [] if opens else ["value"]
    close = first_of(offered, [*preferred, *names.CLOSES, *names.UNADJUSTED, *names.LEVELS])
    returns = first_of(offered, names.RETURNS)
    if layout.values in ("returns", "percent") or (layout.values is None and value and word(value) in names.RETURNS):
        found: _Found = {"return": value or returns or close}
    else:
        found = _levels(offered, close, value, shown)
        if found["close"] and word(found["close"]) not in names.ADJUSTED:
            found |= {"open": opens, "splits": first_of(offered, names.SPLITS)}
            if not found["adjusted"]:
                found |= _adjustments(offered, found["close"], chosen=bool(value))
        elif found["adjusted"]:
            found["adjusted_open"] = first_of(offered, names.ADJUSTED_OPENS)
        elif not found["close"]:
            found["close" if layout.values == "levels" else "return"] = returns
    if any(found.values()):
        others = [name for name in offered if name not in found.values()]
        found["halted"] = first_of(others, names.HALT_MARKS)
        found["not_trading"] = first_of(others, names.TRADING_MARKS)
        found["no_volume"] = first_of(others, names.VOLUMES)
        found["unfinished"] = first_of(others, names.COMPLETE_MARKS)
        found |= {KEPT + name: table.find([name]) for name in layout.keep}
    if any(found.values()) and (not value or _is_price_or_return(value) or "return" in found or shown):
        found["delisting_return"] = first_of(offered, names.DELISTING_RETURNS)
        found["delisted"] = first_of(offered, names.DELISTING_MARKS)
        found["final_return"] = first_of(offered, names.FINAL_RETURN_MARKS)
    return {role: name for role, name in found.items() if name}


def _is_price_or_return(name: str) -> bool:
    return word(name) in (*names.CLOSES, *names.LEVELS, *names.ADJUSTED, *names.UNADJUSTED, *names.RETURNS)


def _levels(offered: list[str], close: str | None, value: str | None, shown: str | None) -> _Found:
    """Return the column that prompts show, the one that labels come from if another, and the opens' scale."""
    adjusted = first_of(offered, names.ADJUSTED)
    if value and word(value) in names.ADJUSTED:
        adjusted = value
    elif value:
        close, adjusted = value, None
    elif close and word(close) == "value":
        adjusted = None
    if not shown and (not value or _is_price_or_return(value)):
        shown = first_of(offered, names.UNADJUSTED)
    if not shown or shown == close:
        return {"close": close, "adjusted": adjusted}
    # Sharadar and Norgate restate their opens as they do their plain closes.
    restated = close if word(shown) in names.UNADJUSTED else None
    return {"close": shown, "adjusted": adjusted or close, "restated": restated}


def _adjustments(offered: list[str], close: str, chosen: bool) -> _Found:
    """Return the columns that give the dividends and splits which the closes lack.

    Closes that the user has `chosen` follow only factors, and no other return.
    """
    crsp_return = first_of(offered, names.CRSP_RETURNS)
    if crsp_return and word(close) in names.CRSP_PRICES and not chosen:
        return {"return": crsp_return}
    found = {"divisor": first_of(offered, names.DIVISORS)}
    if _is_price_or_return(close):
        found["multiplier"] = first_of(offered, names.MULTIPLIERS)
    if _is_price_or_return(close) and not any(found.values()):
        found["split_ratio"] = first_of(offered, names.SPLIT_RATIOS)
    if not chosen:
        in_percent = [name for name in offered if "%" in name]
        found["change"] = first_of(offered, names.CHANGES) or first_of(in_percent, ["change", "chg"])
        found["previous"] = first_of(offered, names.PREVIOUS_CLOSES)
    return found


def id_columns(offered: list[str], subject_column: str | None) -> tuple[str, ...]:
    """Return the columns that together give each line's permanent id, unless the subject is that id."""
    found = first_of(offered, names.PERMANENT_IDS)
    issue = first_of(offered, ["iid"])
    if found and word(found) == "gvkey" and issue:
        return found, issue
    if not found or (found == subject_column):
        return ()
    return (found,)
