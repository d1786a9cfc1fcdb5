"""What the reports say of the live record and the ledger."""

from recall_pipeline.forward.live_record import LiveRecord
from recall_pipeline.report.formatting import (
    NONE,
    ROWS_WORTH_QUOTING,
    TOO_FEW,
    count,
    listed,
    middle,
    percent,
    plain_range,
)
from recall_pipeline.report.tables.tables import TextTable, label, table_of
from recall_pipeline.results.types import Result

_NOTE = (
    "A live answer was recorded before its row's deadline, so it is clean whatever the model's cutoff. Coverage is the "
    "share of the rows due since its first on which it took a position. The live intervals are wider than the others, "
    "since they stay valid however often you look. The backtest is the model's other answers: those on clean rows "
    "where it has enough, and otherwise all, which memory may inflate. Both use tradable_return where rows have it."
)
_COUNTS_NOTE = (
    "An open answer still lacks its outcome, and is overdue if a row that ends no earlier has one. A dropped answer's "
    "row left the study before it had an outcome. A late answer is not live, nor is a second answer to one row."
)


def _records(result: Result) -> list[tuple[str, LiveRecord]]:
    """Return each record with its name. Those of versions that are gone come last."""
    earlier = result.ledger.earlier if result.ledger else []
    present = [(label(model), model.live) for model in result.models if model.live]
    return present + [(f"{each.model} ({each.what})", each.live) for each in earlier]


def _line(name: str, live: LiveRecord) -> dict[str, str]:
    has_enough = live.rows >= ROWS_WORTH_QUOTING
    backtest = live.backtest if live.backtest and live.backtest.rows >= ROWS_WORTH_QUOTING else None
    return {
        "Model": name,
        "Live rows": f"{live.rows:,} on {count(live.dates, 'date')}",
        "Coverage": percent(live.coverage),
        "Live IC (95%)": plain_range(live.ic, 3) if has_enough else TOO_FEW,
        "Backtest IC": middle(backtest.ic if backtest else None, 3),
        "Live Sharpe (95%)": plain_range(live.sharpe) if has_enough else NONE,
        "Backtest Sharpe": middle(backtest.sharpe if backtest else None),
        "Backtest rows": f"{'clean' if live.backtest_is_clean else 'all'} ({backtest.rows:,})" if backtest else NONE,
        "Period": f"{live.first} to {live.last}" if live.first else NONE,
    }


def _counts(name: str, live: LiveRecord) -> dict[str, str]:
    counts = live.counts
    numbers = {
        "Scored live": live.rows,
        "Open": counts.open,
        "Of those, overdue": counts.overdue,
        "Dropped": counts.dropped,
        "Late": counts.late,
        "Second answers": counts.repeated,
        "No next return": counts.no_next_return,
    }
    return {"Model": name, **{column: f"{number:,}" for column, number in numbers.items()}}


def record_table(result: Result) -> list[TextTable]:
    return table_of("The live record", [_line(name, live) for name, live in _records(result) if live.rows], _NOTE)


def counts_table(result: Result) -> list[TextTable]:
    return table_of("What became of each recorded answer", [_counts(*each) for each in _records(result)], _COUNTS_NOTE)


def live_notes(result: Result) -> list[str]:
    """Return which returns the answers were scored on, whose word their times are, and the seal."""
    notes, records = [], _records(result)
    moved = [name for name, live in records if live.counts.on_next_return or live.counts.no_next_return]
    if moved:
        notes.append(
            f"Answers of {listed(moved)} are scored on their subject's next return, if it has one. They may have drawn "
            "on prices from after their own row's return began. Give the rows a tradable_return to score them there."
        )
    stated = [name for name, live in records if live.counts.stated]
    if stated:
        notes.append(
            f"The times of the live answers of {listed(stated)} come from the column answered_at. They are the "
            "user's word, and no seal vouches for them."
        )
    notes += [
        f"{name} gave {count(live.counts.after_entry, 'live answer')} more than a day after the row's entry. "
        "They count as live only because the rows give a later deadline."
        for name, live in records
        if live.counts.after_entry
    ]
    if result.ledger:
        notes.append(f"The ledger has {count(result.ledger.lines, 'line')}, and its seal is {result.ledger.seal}.")
    return notes
