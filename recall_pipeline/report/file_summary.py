"""How `audit` read a file of answers: its columns, its unit, its horizon and its shape."""

import numpy as np

from recall_pipeline.metrics.backtest import Backtest
from recall_pipeline.metrics.panel import Panel
from recall_pipeline.report.formatting import count, listed
from recall_pipeline.rows.imported.predictions import AnswerFile
from recall_pipeline.study.layout import Layout

_UNITS = {"fraction": "fractions, unless they have a % sign", "percent": "in percent", "bps": "in basis points"}


def _columns(found: AnswerFile, layout: Layout) -> str:
    used = [role if role == name else f"{role} from {name!r}" for role, name in found.used.items()]
    if found.model_columns:
        used.append(f"a model in each of {listed(list(map(repr, found.model_columns)), 12)}")
    if layout.factors:
        used.append(f"the factors {listed(list(map(repr, layout.factors)), 12)}")
    if layout.groups:
        used.append(f"the groups from {layout.groups!r}")
    line = f"Columns: {', '.join(used)}."
    if found.unused:
        line += f" Not used: {listed([repr(name[:40]) for name in found.unused], 12)}, except in records.parquet."
    return line


def _unit(panel: Panel, layout: Layout) -> str:
    if not panel.has_returns:
        return f"Outcomes: {'yes or no' if panel.yes_no else 'directions'}, with no returns."
    typical = np.nanmedian(np.abs(panel.returns))
    return f"Unit: returns are {_UNITS[layout.return_unit or 'fraction']}. A typical move is {typical:.2%}."


def _horizon(found: AnswerFile, panel: Panel) -> str:
    timeline = panel.timeline
    if found.lines["exit_time"].notna().any():
        days = (timeline.held_until - timeline.entries) / np.timedelta64(1, "D")
        unit, lengths = ("hours", days * 24) if 0 < days.max() < 1 else ("days", days)
        shortest, longest = (f"{length:.3g}" for length in (lengths.min(), lengths.max()))
        span = shortest if shortest == longest else f"{shortest} to {longest}"
        return f"Horizon: from {found.used['outcome_date']!r}, in {unit}: {span}."
    given = int(found.lines["horizon"].max())
    length = count(given or timeline.guessed_horizon, timeline.calendar.step)
    if given:
        return f"Horizon: {length}."
    return f"Horizon: taken to be {length}. If an outcome spans more, give the horizon or an outcome_date."


def _shape(panel: Panel) -> str:
    timeline, subjects = panel.timeline, int(panel.subjects.max())
    when = count(len(timeline.days), "date")
    if len(timeline.calendar.moments) > len(timeline.days):
        when = f"{len(timeline.calendar.moments):,} times of entry on {when}"
    about = f"on {count(subjects, 'subject')}" if subjects else "with no subject"
    size = f"{count(len(panel), 'row')} {about}, over {when}"
    if len(panel.bets) < len(panel):
        size += f", which are {count(len(panel.bets), 'bet')}"
    if Backtest(panel, np.zeros(len(panel))).is_across_subjects():
        # On a single date, or with no subjects, nothing shows that any subject comes back.
        is_dense = panel.bets.is_dense and 0 < subjects <= len(panel.bets) / 2
        kind = (
            "a dense panel"
            if is_dense
            else "changing cross-sections"
            if len(timeline.days) > 1
            else "one cross-section"
        )
        return f"Shape: {kind}, {size}. Signals that are entered together are ranked against each other."
    return f"Shape: {size}. Most have few companions, and are ranked against earlier signals."


def account_of(place: object, found: AnswerFile, panel: Panel, layout: Layout) -> list[str]:
    """Return the lines that say how the file was read. `panel` holds all its rows that have an outcome."""
    lines = found.lines
    models = count(len(lines["model"].cat.categories), "model")
    span = f"{lines['date'].min().date()} to {lines['date'].max().date()}"
    details = [_columns(found, layout), _unit(panel, layout), _horizon(found, panel), _shape(panel)]
    return [f"Read {place}: {count(len(lines), 'answer')} of {models}, {span}.", *(f"  {line}" for line in details)]
