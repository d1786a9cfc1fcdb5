"""top3.md."""

import re
from collections.abc import Iterable

from recall_pipeline.report import notes, outdated
from recall_pipeline.report.tables import check_tables, live_tables, memory_tables, ranking_tables, tables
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
    return [
        part for each in found for part in (f"## {escape(each.title)}", table(each.lines), escape(each.note)) if part
    ]


def _live_record(result: Result) -> list[str]:
    parts = _sections(live_tables.record_table(result))
    remarks = live_tables.live_notes(result)
    if remarks and not parts:
        parts.append("## The live record")
    return [*parts, bullets(remarks)] if remarks else parts


def _leaderboard(result: Result) -> list[str]:
    """Return the leaders and where the others stand. With no ranking, the order on masked rows stands in for it."""
    others = ranking_tables.others(result, result.leaders)
    if not result.leaderboard:
        return _sections([*others, *ranking_tables.provisional(result)])
    parts = _sections(ranking_tables.leaderboard(result, result.leaders))
    return [*parts, "The other models stand as follows.", table(others[0].lines)] if others else parts


def top3_markdown(result: Result, curve: str | None = None) -> str:
    """Return the advice, its checks, the leaderboard, any live record, and who remembers.

    `curve` is the address of the equity curve's picture.
    """
    parts = ["# Trial, not a result" if result.trial else "# Top 3", escape(result.verdict)]
    notice = outdated.notice(result)
    if notice:
        parts.insert(0, f"> **{escape(notice)}**")
    steps = outdated.steps(result)
    if steps:
        parts += ["## What to do", bullets(steps)]
    parts += _sections(outdated.last_ranking(result))
    parts += _sections(check_tables.first_checks(result))
    parts += _leaderboard(result)
    parts += _live_record(result)
    parts += _sections(memory_tables.short_memory(result))
    if curve:
        parts.append(f"![Each model's backtest, with its cutoff marked]({curve})")
    return "\n\n".join([*parts, "report.html has the evidence, the other figures and the method."]) + "\n"


def marked_outdated(text: str) -> str:
    banner = f"> **{notes.OUTDATED}**\n\n"
    return banner + text.removeprefix(banner)


def is_marked_outdated(text: str) -> bool:
    return marked_outdated(text) == text
