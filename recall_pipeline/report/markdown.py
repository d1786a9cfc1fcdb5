"""top3.md."""

import re
from collections.abc import Iterable

from recall_pipeline.report import notes, outdated
from recall_pipeline.report.tables import live_tables, tables
from recall_pipeline.results.types import Result
from recall_pipeline.text import printable

# An underscore inside a word is no markup. A colon or dot is escaped only where it would make a link.
_MARKUP = re.compile(r"[\\`*\[\]|~#$@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")
_OPENS_A_LIST = re.compile(r"^(\d*)([-+.)])(?=[ -]|$)")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def escape(text: str) -> str:
    """Text that Markdown shows as it is."""
    return _OPENS_A_LIST.sub(r"\1\\\2", _MARKUP.sub(r"\\\g<0>", printable(text))).translate(_ENTITIES)


def table(lines: list[list[str]]) -> str:
    header, *body = (f"| {' | '.join(map(escape, line))} |" for line in lines)
    return "\n".join([header, "|---" * len(lines[0]) + "|", *body])


def bullets(items: Iterable[str]) -> str:
    return "\n".join(f"- {escape(item)}" for item in items)


def _sections(found: Iterable[tables.TextTable]) -> list[str]:
    return [part for each in found for part in (f"## {each.title}", table(each.lines), escape(each.note)) if part]


def _live_record(result: Result) -> list[str]:
    parts = _sections([*live_tables.record_table(result), *live_tables.counts_table(result)])
    remarks = live_tables.live_notes(result)
    if remarks and not parts:
        parts.append("## The live record")
    return [*parts, bullets(remarks)] if remarks else parts


def top3_markdown(result: Result, curve: str | None = None) -> str:
    """`curve` is the address of the equity curve's picture."""
    parts = ["# Trial, not a result" if result.trial else "# Top 3", escape(result.verdict)]
    notice = outdated.notice(result)
    if notice:
        parts.insert(0, f"> **{escape(notice)}**")
    steps = outdated.steps(result)
    if steps:
        parts += ["## What to do", bullets(steps)]
    parts += _sections(outdated.last_ranking(result))
    if curve:
        parts.append(f"![Each model's backtest, with its cutoff marked]({curve})")
    parts += _sections([*tables.leaderboard(result, 3), *tables.others(result, 3), *tables.provisional(result)])
    parts += _live_record(result)
    parts += _sections([*tables.backtests(result), *tables.memory(result)])
    found = notes.shared_findings(result)
    if found:
        parts.append(bullets(found))
    parts += _sections(tables.costs(result))
    explained = notes.warnings_explained(result) + result.advice
    if explained:
        parts += ["## Warnings", bullets(explained)]
    return "\n\n".join([*parts, "## The ranking rule", notes.rule(result)]) + "\n"


def marked_outdated(text: str) -> str:
    banner = f"> **{notes.OUTDATED}**\n\n"
    return banner + text.removeprefix(banner)
