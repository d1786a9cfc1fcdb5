"""recall-pipeline rows"""

from argparse import Namespace
from pathlib import Path

from recall_pipeline.errors import InputError
from recall_pipeline.leaks.new_rows import hindsight_warnings
from recall_pipeline.market.building import BuiltRows, build_rows
from recall_pipeline.market.options import OPTION_NAMES, row_options
from recall_pipeline.market.read_log import ReadLog, counted
from recall_pipeline.market.rows_file import EarlierWording, write_rows
from recall_pipeline.tables.file_formats import MAX_FILE_BYTES
from recall_pipeline.tables.table import MAX_ROWS
from recall_pipeline.text import printable


def _check_output(options: Namespace) -> None:
    to = options.to
    inputs = [*options.prices, *options.texts]
    if to.suffix != ".jsonl":
        raise InputError(f"Rows are written as JSONL. End --to {to} in .jsonl.")
    if to.resolve() in [path.resolve() for path in inputs]:
        raise InputError(f"--to {to} is one of the inputs. Name another file.")
    if to.exists() and not options.force:
        raise InputError(f"{to} already exists. Give --force to replace it, or another --to.")


def _write(path: Path, rows: BuiltRows) -> list[str]:
    """Write the rows, print a summary and the last prompt, and return any notes on the file."""
    wording = EarlierWording(path)
    last = write_rows(path, wording.applied_to(rows))
    print(printable(f"Wrote {counted(len(rows), 'row(s)')} to {path}, {rows.summary()}."))
    print(f"The last prompt:\n{printable(last['prompt'], keep_lines=True)}")
    notes = list(wording.notes())
    if len(rows) > MAX_ROWS or path.stat().st_size > MAX_FILE_BYTES:
        notes.append(
            f"A study takes up to {MAX_ROWS:,} rows and {MAX_FILE_BYTES // 2**30} GiB, so it will refuse this file. "
            "Make fewer with --start, --subject, a longer --every or --only-with-texts."
        )
    return notes


def main(options: Namespace) -> int:
    _check_output(options)
    checked = row_options({name: getattr(options, name) for name in OPTION_NAMES}, bool(options.texts))
    read_log = ReadLog(checked.prices.skip_bad)
    try:
        rows = build_rows(options.prices, options.texts, checked, read_log)
    finally:
        for line in read_log.lines():
            print(printable(line))
    if options.skip_bad:
        listing = options.to.with_suffix(".skipped.jsonl")
        write_rows(listing, read_log.skipped)
        print(printable(f"Unreadable lines skipped: {len(read_log.skipped):,}. Their reasons are in {listing}."))
    on_the_file = _write(options.to, rows) if len(rows) else []
    for line in [*on_the_file, *rows.notes()]:
        print(printable(f"Note: {line}"))
    for line in hindsight_warnings(rows):
        print(printable(line))
    rows.require_some()
    return 0
