"""report.html: one file with no script, and nothing to fetch."""

import re

from recall_pipeline.report import about, formatting, notes, outdated
from recall_pipeline.report.advice import analysis_notes
from recall_pipeline.report.charts import charts
from recall_pipeline.report.tables import (
    analysis_tables,
    check_tables,
    live_tables,
    memory_tables,
    ranking_tables,
    tables,
)
from recall_pipeline.report.tables.questions import own_charts, questions
from recall_pipeline.report.templates import render
from recall_pipeline.results.exhibits import Exhibits
from recall_pipeline.results.types import Result

_LONGEST_FIGURE = 45
_COLUMNS_OF_WORDS = ("Standing", "Group", "Compared with", "Most resembles", "Why")
# Before an interval, after a comma or a semicolon, and inside a range of dates.
_BREAKS = re.compile(r" (?=\()|(?<=[,;]) |(?<=-\d\d-\d\d to) ")


def _cell_kind(column: str, text: str) -> str:
    if column in ("Model", "Signal", "Check"):
        return "name"
    if column in ("Memory", "Verdict", "Result"):
        return "verdict"
    if column in ("Prompt", "Reply"):
        return "text"
    return "words" if column in _COLUMNS_OF_WORDS or len(text) > _LONGEST_FIGURE else "figure"


def render_page(result: Result, exhibits: Exhibits) -> str:
    helpers = {
        "about": about,
        "model_sentences": analysis_notes.model_sentences,
        "model_tables": analysis_tables.model_tables,
        "bet_tables": analysis_tables.bets,
        "check_tables": check_tables,
        "own_charts": own_charts,
        "questions": questions(result),
        "cell_kind": _cell_kind,
        "charts": charts,
        "live_tables": live_tables,
        "notes": notes,
        "outdated": outdated,
        "memory_tables": memory_tables,
        "ranking_tables": ranking_tables,
        "tables": tables,
        "unbreakable_parts": _BREAKS.split,
        "word": formatting.word,
    }
    return render("page.html.jinja", result=result, exhibits=exhibits, **helpers)


def marked_outdated(page: str) -> str:
    banner = f'<body><p style="background:#fff1c2;color:#1c2430;padding:12px"><b>{notes.OUTDATED}</b></p>'
    return page if banner in page else page.replace("<body>", banner, 1)
