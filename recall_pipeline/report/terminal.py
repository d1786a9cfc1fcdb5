"""The result for a terminal."""

from tabulate import tabulate

from recall_pipeline.report import outdated
from recall_pipeline.report.tables import tables
from recall_pipeline.results.types import Result
from recall_pipeline.text import printable


def table(lines: list[list[str]]) -> str:
    return tabulate([list(map(printable, line)) for line in lines], headers="firstrow", disable_numparse=True)


def leaderboard(result: Result) -> str:
    parts = [printable(result.verdict), "\n".join(f"- {printable(step)}" for step in outdated.steps(result))]
    for found in tables.leaderboard(result):
        parts += [table(found.lines), tables.window(result)]
    for found in tables.provisional(result):
        parts += [f"{found.title}:\n{table(found.lines)}"]
    unranked = (model for model in result.models if not model.rank)
    lines = (
        f"{m.model} ({m.status}): {m.reason}{f'. Memory: {m.memory.verdict}' if m.memory else ''}" for m in unranked
    )
    return "\n\n".join(filter(None, [*parts, "\n".join(map(printable, lines))]))
