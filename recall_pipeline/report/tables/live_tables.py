"""What the reports say of the live record and the ledger."""

from recall_pipeline.forward.live_record import LiveRecord
from recall_pipeline.report.formatting import NONE, ROWS_WORTH_QUOTING, TOO_FEW, count, listed, middle, plain_range
from recall_pipeline.report.tables.tables import TextTable, label, table_of
from recall_pipeline.results.types import ModelResult, Result

_NOTE = (
    "A live answer was recorded before its row's deadline, so it is clean whatever the model's cutoff. The live "
    "intervals are wider than the others, since they stay valid however often you look. The backtest is the model's "
    "other answers: those on clean rows where it has enough, and otherwise all, which memory may inflate."
)
_COUNTS_NOTE = (
    "An open answer still lacks its outcome, and is overdue if a row that ends no earlier has one. A dropped answer's "
    "row is no longer in the study. Late answers, answers to a question that was since reworded, and those of another "
    "model behind the same name are not live, nor is a second answer to one row."
)


def _records(result: Result) -> list[tuple[ModelResult, LiveRecord]]:
    return [(model, model.live) for model in result.models if model.live]


def _line(model: ModelResult, live: LiveRecord) -> dict[str, str]:
    has_enough = live.rows >= ROWS_WORTH_QUOTING
    backtest = live.backtest if live.backtest and live.backtest.rows >= ROWS_WORTH_QUOTING else None
    return {
        "Model": label(model),
        "Live rows": f"{live.rows:,} on {count(live.dates, 'date')}",
        "Live IC (95%)": plain_range(live.ic, 3) if has_enough else TOO_FEW,
        "Backtest IC": middle(backtest.ic if backtest else None, 3),
        "Live Sharpe (95%)": plain_range(live.sharpe) if has_enough else NONE,
        "Backtest Sharpe": middle(backtest.sharpe if backtest else None),
        "Backtest rows": f"{'clean' if live.backtest_is_clean else 'all'} ({backtest.rows:,})" if backtest else NONE,
        "Period": f"{live.first} to {live.last}" if live.first else NONE,
    }


def _counts(model: ModelResult, live: LiveRecord) -> dict[str, str]:
    counts = live.counts
    numbers = {
        "Scored live": live.rows,
        "Open": counts.open,
        "Of those, overdue": counts.overdue,
        "Dropped": counts.dropped,
        "Late": counts.late,
        "Reworded": counts.reworded,
        "Another model's": counts.other_model,
        "Second answers": counts.repeated,
    }
    return {"Model": model.model, **{name: f"{number:,}" for name, number in numbers.items()}}


def record_table(result: Result) -> list[TextTable]:
    return table_of("The live record", [_line(model, live) for model, live in _records(result) if live.rows], _NOTE)


def counts_table(result: Result) -> list[TextTable]:
    return table_of("What became of each recorded answer", [_counts(*each) for each in _records(result)], _COUNTS_NOTE)


def live_notes(result: Result) -> list[str]:
    """Whose word the times are, and the seal."""
    notes, records = [], _records(result)
    stated = [model.model for model, live in records if live.counts.stated]
    if stated:
        notes.append(
            f"The times of the live answers of {listed(stated)} come from the column answered_at. They are the "
            "user's word, and no seal vouches for them."
        )
    notes += [
        f"{model.model} gave {count(live.counts.after_entry, 'live answer')} more than a day after the row's entry. "
        "They count as live only because the rows give a later deadline."
        for model, live in records
        if live.counts.after_entry
    ]
    ledger = result.ledger
    if ledger and ledger.unscored:
        each = listed([f"{model} ({lines:,})" for model, lines in ledger.unscored.items()], len(ledger.unscored))
        notes.append(
            f"The ledger also holds answers of models that have no result, or that the study no longer lists: {each}."
        )
    if ledger:
        notes.append(f"The ledger has {count(ledger.lines, 'line')}, and its seal is {ledger.seal}.")
    return notes
