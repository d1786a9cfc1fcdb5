"""The arguments that read market files, apart from their commands so that --help loads nothing heavy."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def add_rows_options(rows: ArgumentParser) -> None:
    rows.add_argument("prices", type=Path, nargs="+", help="files or folders of prices or returns")
    rows.add_argument("--to", type=Path, default=Path("rows.jsonl"), metavar="FILE", help="default: rows.jsonl")
    rows.add_argument("--force", action="store_true", help="replace FILE if it exists")
    rows.add_argument("--skip-bad", action="store_true", help="go on without unreadable lines, and list them in a file")
    _add_questions(rows.add_argument_group("the questions"))
    _add_prices(rows.add_argument_group("reading the prices"))
    _add_texts(rows.add_argument_group("reading the texts"))


def _add_questions(group: Any) -> None:
    group.add_argument("--every", choices=["row", "day", "week", "month"], help="a step (default: row)")
    group.add_argument("--events", action="store_true", help="a row for each text instead; needs --calendar")
    group.add_argument("--open", action="store_true", help="also the newest questions, with no outcome yet")
    group.add_argument("--horizon", type=positive, default=1, metavar="N", help="steps to the outcome (default 1)")
    group.add_argument("--history", type=int, metavar="N", help="values in a prompt (default 4, and 0 for events)")
    group.add_argument("--flat-band", type=float, default=0.0, metavar="X", help="moves up to X percent are flat")
    group.add_argument("--absolute", action="store_true", help="the band is in the values' own units")
    group.add_argument("--start", metavar="YYYY-MM-DD", help="the first date to ask about")
    group.add_argument("--max-texts", type=positive, metavar="N", help="texts in a prompt (default 5)")
    group.add_argument("--only-with-texts", action="store_true", help="leave out the steps that have no text")
    _add_market(group)


def add_audit_price_options(audit: ArgumentParser) -> None:
    group = audit.add_argument_group(
        "working out the returns from prices", "--date-order, --decimal, --encoding and --sheet serve for these too"
    )
    group.add_argument("--prices", type=Path, action="append", metavar="FILE", help="or a folder; may be repeated")
    _add_market(group)
    _add_price_columns(group)
    group.add_argument("--skip-bad", action="store_true", help="go on without unreadable lines of the prices")


def _add_market(group: Any) -> None:
    group.add_argument("--calendar", metavar="CODE", help="the exchange, such as XNYS, XLON, XTKS or 24/7")
    group.add_argument("--benchmark", metavar="SUBJECT", help="label returns in excess of this subject's")
    group.add_argument("--subject", action="append", default=[], help="only this subject; may be repeated")
    group.add_argument("--keep", action="append", metavar="COLUMN", help="carry it into the rows; may be repeated")
    group.add_argument("--max-gap", type=positive, metavar="DAYS", help="the longest step (default: by the spacing)")


def _add_columns(group: Any, prefix: str) -> None:
    group.add_argument(f"{prefix}date-column", metavar="NAME")
    group.add_argument(f"{prefix}subject-column", metavar="NAME")


def _add_file(group: Any, prefix: str, zone: str) -> None:
    group.add_argument(f"{prefix}date-order", choices=["dmy", "mdy", "ymd"])
    group.add_argument(f"{prefix}timezone", metavar="ZONE", help=f"{zone}, such as America/New_York")
    group.add_argument(f"{prefix}encoding", metavar="NAME", help="such as cp932 for Shift-JIS")
    group.add_argument(f"{prefix}sheet", metavar="NAME")


def _add_price_columns(group: Any) -> None:
    _add_columns(group, "--")
    group.add_argument("--value-column", metavar="NAME", help="the values that give the labels")
    group.add_argument("--shown-column", metavar="NAME", help="the unadjusted closes, if others")
    group.add_argument("--open-column", metavar="NAME", help="the opens, for tradable_return and --events")
    group.add_argument("--wide", action="store_true", help="each column is a subject")
    group.add_argument("--keep-unchanged", action="store_true", help="a value that repeats is no padding or halt")
    group.add_argument("--values", choices=["levels", "returns", "percent"], help="percent: returns in percent")
    group.add_argument("--close-time", metavar="HH:MM", help="when the closes are struck, if not at --calendar's bell")
    group.add_argument("--dated", choices=["start", "end"], help="whether a bar is dated by its start or its end")


def _add_prices(group: Any) -> None:
    _add_price_columns(group)
    group.add_argument("--decimal", choices=[".", ","], metavar="MARK", help=". or ,")
    _add_file(group, "--", "the exchange's")


def _add_texts(group: Any) -> None:
    group.add_argument(
        "--texts", type=Path, action="append", default=[], metavar="FILE", help="or a folder; may be repeated"
    )
    group.add_argument("--text-column", metavar="NAME")
    group.add_argument("--text-updated-column", metavar="NAME", help="when a text was last changed; '' for none")
    group.add_argument("--texts-for-all", action="store_true", help="every text goes to every subject")
    _add_columns(group, "--text-")
    _add_file(group, "--text-", "of times that name none, or are all falsely marked as UTC")
