"""Tell the user which column of a price file gave what."""

from recall_pipeline.market.prices.column_roles import OTHER_ROLES, VALUE_ROLES
from recall_pipeline.market.prices.price_columns import PriceColumns
from recall_pipeline.market.read_log import ReadLog
from recall_pipeline.tables.table import InputTable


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
        how.append(f"permanent ids from {_listed(price_columns.id_columns)}")
    label = next((role for role in reversed(VALUE_ROLES) if role in fields), None)
    if label is None:
        how.append("each column holds " + ("returns" if has_returns else "levels"))
    elif "close" in fields and label != "close":
        how.append(f"prompts from {fields['close']!r}; labels from {fields[label]!r}")
    else:
        how.append(f"{'returns' if label == 'return' else 'levels'} from {fields[label]!r}")
    how += [f"{what} from {fields[role]!r}" for role, what in OTHER_ROLES.items() if role in fields]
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
