"""The short version of the result, for a terminal."""

from itertools import groupby

from tabulate import tabulate

from recall_pipeline.report import outdated
from recall_pipeline.report.advice.memory_advice import who_remembers
from recall_pipeline.report.tables import check_tables, live_tables, ranking_tables, tables
from recall_pipeline.results.types import Result
from recall_pipeline.text import printable


def table(lines: list[list[str]]) -> str:
    return tabulate([list(map(printable, line)) for line in lines], headers="firstrow", disable_numparse=True)


def _lines(lines: list[str]) -> str:
    return "\n".join(map(printable, lines))


def _checks(found: tables.TextTable) -> str:
    """Return the checks under their outcomes. A table's rules would be as long as its longest sentence."""
    lines = [f"{found.title}:"]
    for outcome, some in groupby(found.lines[1:], key=lambda line: line[1]):
        lines += [f"  {outcome.capitalize()}:", *(f"    {name}: {why}" for name, _, why in some)]
    return _lines(lines)


def short_report(result: Result) -> str:
    """Return the advice, its checks, the leaderboard, any live record, and who remembers."""
    parts = [printable(result.verdict), _lines([f"- {step}" for step in outdated.steps(result)])]
    parts += map(_checks, check_tables.first_checks(result))
    for found in ranking_tables.leaderboard(result) or ranking_tables.provisional(result):
        parts += [f"{found.title}:\n{table(found.lines)}", found.note]
    unranked = [model for model in result.models if not model.rank]
    parts.append(_lines([f"{model.model} ({model.status}): {model.reason}" for model in unranked]))
    parts += [f"{found.title}:\n{table(found.lines)}" for found in live_tables.record_table(result)]
    return "\n\n".join(filter(None, [*parts, printable(who_remembers(result))]))
