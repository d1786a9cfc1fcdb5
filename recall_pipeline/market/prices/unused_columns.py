"""Columns that were not used, and whose names suggest that the labels should have followed them."""

import re

from recall_pipeline.market.options import PriceLayout
from recall_pipeline.market.prices.price_columns import PriceColumns
from recall_pipeline.market.read_log import ReadLog, abridged
from recall_pipeline.tables import names
from recall_pipeline.tables.table import InputTable

_RETURN = r"return|^(dly|mth|daily|tot|total|log|adj)?ret(x|\d+[dm]?)?$|pct|percent|^tri$|涨跌幅|收益率|回报率"
_ADJUSTMENT = r"adj|factor|fac(pr|shr)|split|dividend|^div(amt|cash|d)?$|bonus|exright|复权|除权|分红|調整"
_DELISTING = r"delist|^dl(ret|st|dte|rsn|prc|amt)|^del(ret|flg|reason)|inactive|lasttrad(e|ing)da|退市|上場廃止"
_ID = r"^perm(?!it)|figi|sedol|cusip|isin$|gvkey|^(sec|security|company|entity|asset|instrument|issuer|stock|fsym|s)id$"


def note_unused_columns(
    table: InputTable, price_columns: PriceColumns, used: list[str | None], layout: PriceLayout, read_log: ReadLog
) -> None:
    unused = [name for name in dict.fromkeys(table.header) if name not in used]

    def note(pattern: str, known: tuple[str, ...], what: str, advice: str) -> None:
        found = [name for name in unused if re.search(pattern, names.word(name)) or names.word(name) in known]
        if found:
            read_log.note(f"Not used, though it may hold {what}: {abridged(list(map(repr, found)))}. {advice}")
        for name in found:
            unused.remove(name)

    roles = price_columns.fields.keys()
    if roles.isdisjoint({"delisting_return", "final_return"}):
        advice = "Labels may miss a last loss. Put its return in a column DLRET, on the day of the delisting."
        note(_DELISTING, (), "delistings", advice)
    # yfinance's Close holds its dividends unless there is an Adj Close, and another note says so.
    if roles.isdisjoint({"adjusted", "return", "multiplier", "change", "previous", "splits"}):
        if layout.value_column:
            adjusting = returning = "Labels follow the column that --value-column names."
        else:
            adjusting = "If the closes lack it, give adjusted ones as --value-column, and these as --shown-column."
            returning = "If it is each line's own return, call it `return`, and labels will follow it."
        note(_ADJUSTMENT, (*names.MULTIPLIERS, *names.PREVIOUS_CLOSES), "adjustments", adjusting)
        note(_RETURN, names.CHANGES, "returns", returning)
    if not price_columns.id_columns and names.word(price_columns.subject_column or "") not in names.PERMANENT_IDS:
        advice = "If a ticker passed to another company, a label may join the two. To follow it, call it `security_id`."
        note(_ID, (), "permanent ids", advice)
