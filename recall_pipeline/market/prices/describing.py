"""Tell the user which column of a price file gave what, and which unused ones may matter to the labels."""

import re

from recall_pipeline.market.options import PriceLayout
from recall_pipeline.market.prices.column_roles import OTHER_ROLES, VALUE_ROLES
from recall_pipeline.market.prices.kept_columns import KEPT
from recall_pipeline.market.prices.price_columns import PriceColumns
from recall_pipeline.market.read_log import ReadLog, abridged
from recall_pipeline.tables import names
from recall_pipeline.tables.table import InputTable

_RETURN = r"return|^(dly|mth|daily|tot|total|log|adj)?ret(x|\d+[dm]?)?$|pct|percent|^tri$|涨跌幅|收益率|回报率"
_ADJUSTMENT = r"adj|factor|fac(pr|shr)|split|dividend|^div(amt|cash|d)?$|bonus|exright|复权|除权|分红|調整"
_DELISTING = r"delist|^dl(ret|st|dte|rsn|prc|amt)|^del(ret|flg|reason)|inactive|lasttrad(e|ing)da|退市|上場廃止"
_ID = r"^perm(?!it)|figi|sedol|cusip|isin$|gvkey|^(sec|security|company|entity|asset|instrument|issuer|stock|fsym|s)id$"


def _listed(columns: list[str] | tuple[str, ...]) -> str:
    return " and ".join(map(repr, columns))


def describe(
    table: InputTable,
    price_columns: PriceColumns,
    date_columns: list[str],
    found: str,
    has_returns: bool,
    read_log: ReadLog,
) -> None:
    """Log which column gave what. `found` says which subjects and days the file has."""
    fields = price_columns.fields
    how = [f"dates from {_listed(date_columns)}"]
    if price_columns.subject_column:
        how.append(f"subjects from {price_columns.subject_column!r}")
    else:
        how.append("one subject" if "" in price_columns.columns else "subjects from the header")
    if price_columns.id_columns:
        how.append(f"permanent ids from {_listed(price_columns.id_columns)}, as subject_id")
    label = next((role for role in reversed(VALUE_ROLES) if role in fields), None)
    if label is None:
        how.append("each column holds " + ("returns" if has_returns else "levels"))
    elif "close" in fields and label != "close":
        how.append(f"prompts from {fields['close']!r}; labels from {fields[label]!r}")
    else:
        how.append(f"{'returns' if label == 'return' else 'levels'} from {fields[label]!r}")
    how += [f"{what} from {fields[role]!r}" for role, what in OTHER_ROLES.items() if role in fields]
    how += [f"{name!r} kept" for role, name in fields.items() if role.startswith(KEPT)]
    is_yahoo = "splits" in fields or ["Ticker"] in [line[:1] for line in table.above]
    if is_yahoo and not fields.keys() >= {"adjusted", "splits"}:
        read_log.note(
            "By default yfinance restates Close for later dividends and splits, and the prompts then show that. "
            "For the closes that were known, download with auto_adjust=False and actions=True."
        )
    used = [
        *date_columns,
        price_columns.subject_column,
        *price_columns.id_columns,
        *(fields.values() if fields else price_columns.columns),
    ]
    read_log.read(table, found, how, used)


def record_applied_options(price_columns: PriceColumns, is_layered: bool, read_log: ReadLog) -> None:
    if not is_layered:
        read_log.applied |= {"--subject-column", "--wide"}
    if "close" in price_columns.fields:
        read_log.applied.add("--shown-column")
    if "open" in price_columns.fields:
        read_log.applied.add("--open-column")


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
