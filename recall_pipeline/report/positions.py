"""Today's positions, for the terminal, the Dagster UI and report.html."""

import re
from typing import Any

import pandas as pd

from recall_pipeline.forward.morning import Morning, spelled
from recall_pipeline.report.formatting import NONE
from recall_pipeline.report.tables.tables import TextTable
from recall_pipeline.report.templates import render

_MOST_ROWS = 500
_SECTION = re.compile(r"(<!--positions-->).*?(<!--/positions-->)", re.DOTALL)


def counts(morning: Morning) -> list[list[str]]:
    """Return a header, and a line for each model."""
    lines = [["Model", "Open rows", "Live", "Late", "No signal", "Long", "Short", "Recommended"]]
    for model in morning.models:
        numbers = (model.open_rows, model.live, model.late, model.unanswered, model.long, model.short)
        lines.append([model.model, *(f"{number:,}" for number in numbers), "yes" if model.recommended else "no"])
    return lines


def _weights(table: pd.DataFrame) -> list[list[str]]:
    """Return a header, and a line for each row that has a weight, with a column for each model that gives any."""
    weighted = table[table["weight"].notna()]
    models, rows = weighted["model"].unique().tolist(), weighted.drop_duplicates("row_id").head(_MOST_ROWS)
    shown = weighted[weighted["row_id"].isin(rows["row_id"])]
    weights = shown.set_index(["row_id", "model"])["weight"].map("{:+.2%}".format).to_dict()
    lines = [["Subject", "Date", *models]]
    for row_id, subject, date in zip(rows["row_id"], rows["subject"], rows["date"], strict=True):
        lines.append([subject or row_id, str(date.date()), *(weights.get((row_id, each), NONE) for each in models)])
    return lines


def status(morning: Morning) -> str:
    """Return whether there are positions, and until when they can be traded."""
    feed = morning.feed
    if morning.problem:
        return f"No positions. {morning.problem}"
    if feed.deadline is None:
        return "The study has no open row."
    failed = [model.model for model in morning.models if model.problem]
    if len(failed) == len(morning.models):
        return f"No positions for {feed.date}{'' if failed else ' yet'}. They are due by {spelled(feed.deadline)}."
    lacking = f" There are none for {', '.join(failed)}." if failed else ""
    return f"Positions for {feed.date}, to be traded by {spelled(feed.deadline)}.{lacking}"


def remarks(morning: Morning) -> list[str]:
    """Return the notes on the models that were asked, and the names of those that were not."""
    found = [f"{model.model}: {note}" for model in morning.models for note in model.notes]
    if morning.models and not any(model.recommended for model in morning.models):
        found.append("None of these models is recommended by the last ranking, so treat any position as a test.")
    by_reason: dict[str, list[str]] = {}
    for model_id, reason in morning.not_asked.items():
        by_reason.setdefault(reason, []).append(model_id)
    return found + [f"Not asked ({reason}): {', '.join(models)}." for reason, models in by_reason.items()]


def _as_metadata(lines: list[list[str]]) -> dict[str, Any] | None:
    header, *body = lines
    return {"table": [dict(zip(header, line, strict=True)) for line in body]} if body else None


def metadata(morning: Morning, table: pd.DataFrame) -> dict[str, Any]:
    """Return the entries of the asset's page, by their labels. A wide one would push the others out of view."""
    weighted, deadline, seal = table[table["weight"].notna()].head(_MOST_ROWS), morning.feed.deadline, morning.seal
    names = weighted["subject"].where(weighted["subject"] != "", weighted["row_id"])
    if weighted["date"].nunique() > 1:
        names += weighted["date"].dt.strftime(" on %Y-%m-%d")
    weights = [
        list(line) for line in zip(weighted["model"], names, weighted["weight"].map("{:+.2%}".format), strict=True)
    ]
    shown = {
        "status": status(morning),
        "problems": " ".join(morning.model_problems),
        "date": str(morning.feed.date or ""),
        "deadline": spelled(deadline) if deadline else None,
        "recommended": ", ".join(model.model for model in morning.models if model.recommended),
        "notes": " ".join(remarks(morning)),
        "seal": f"{seal[:32]} {seal[32:]}" if seal else None,  # `--seal` ignores the space.
        "answers": _as_metadata([[line[0], *line[2:5]] for line in counts(morning)]),
        "positions": _as_metadata([["Model", "Subject", "Weight"], *weights]),
    }
    return {label: entry for label, entry in shown.items() if entry} | {"dagster/row_count": len(table)}


def with_positions(page: str, morning: Morning | None, table: pd.DataFrame) -> str:
    """Return report.html with this morning's section in the place of any earlier one.

    A forecast comes between two runs and waits for neither, so it changes only its own part of the page.
    """
    section = ""
    if morning and (morning.models or morning.problem):
        weights = _weights(table)
        note = f"These are the first {_MOST_ROWS} rows. forecasts.csv has all." if len(weights) > _MOST_ROWS else ""
        seal = f" The ledger's seal was {morning.seal}." if morning.seal else ""
        section = render(
            "positions.html.jinja",
            status=status(morning),
            is_good=not morning.problem and not morning.model_problems,
            items=[*morning.model_problems, *remarks(morning)],
            counts=TextTable("", counts(morning), f"Written at {spelled(morning.written_at)}.{seal}"),
            weights=TextTable("", weights, note),
        )
    return _SECTION.sub(lambda found: found[1] + section + found[2], page, count=1)
