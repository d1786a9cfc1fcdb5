"""recall-pipeline rows"""

import datetime as dt
import math
import zoneinfo
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import fields
from typing import Any

import numpy as np
import pandas as pd

from recall_pipeline.cli.rows_open import notes_on_open_rows, notes_on_wording
from recall_pipeline.cli.rows_unused import unused_options
from recall_pipeline.errors import InputError
from recall_pipeline.market.earlier_wording import EarlierWording
from recall_pipeline.market.events import plan_events
from recall_pipeline.market.options import PriceLayout, RowRecipe, TextLayout
from recall_pipeline.market.plan import Plan, Row, rows_of
from recall_pipeline.market.prices.price_series import read_prices
from recall_pipeline.market.read_log import ReadLog, abridged, counted
from recall_pipeline.market.sessions import exchange_zone
from recall_pipeline.market.steps import plan_steps
from recall_pipeline.market.texts import TextReader
from recall_pipeline.market.writing import write_rows
from recall_pipeline.rows.advice import advise_on_rows
from recall_pipeline.rows.labels import DIRECTIONS
from recall_pipeline.study.validators import text_encoding
from recall_pipeline.tables.file_formats import MAX_FILE_BYTES
from recall_pipeline.tables.table import MAX_ROWS
from recall_pipeline.text import printable

ADVICE_ROWS = 100_000


def _check_output(options: Namespace) -> None:
    to = options.to
    inputs = [*options.prices, *(options.texts or [])]
    if to.suffix != ".jsonl":
        raise InputError(f"Rows are written as JSONL. End --to {to} in .jsonl.")
    if to.resolve() in [path.resolve() for path in inputs]:
        raise InputError(f"--to {to} is one of the inputs. Name another file.")
    if to.exists() and not options.force:
        raise InputError(f"{to} already exists. Give --force to replace it, or another --to.")


def _check_combinations(options: Namespace) -> None:
    if not options.flat_band >= 0 or (options.history or 0) < 0:
        raise InputError("--flat-band and --history must be 0 or more.")
    if not options.texts and (options.events or options.only_with_texts or options.history == 0):
        raise InputError("--events, --only-with-texts and --history 0 need --texts.")
    if options.events and not options.calendar:
        raise InputError("--events needs the exchange's hours. Give --calendar, such as XNYS (New York), XLON or XTKS.")
    if options.events and options.every not in (None, "day"):
        raise InputError("--events counts in trading days. Leave out --every.")
    if options.absolute and options.benchmark:
        raise InputError("Excess returns have no units of their own. Leave out --absolute.")
    if options.wide and (options.value_column or options.subject_column or options.shown_column or options.open_column):
        raise InputError("--wide makes each column a subject. Choose among them with --subject alone.")


def _check_zones_and_encodings(options: Namespace) -> None:
    for zone in filter(None, (options.timezone, options.text_timezone)):
        if zone not in zoneinfo.available_timezones():
            raise InputError(f"{zone!r} is not a time zone. Give one such as UTC, America/New_York or Asia/Tokyo.")
    for name in filter(None, (options.encoding, options.text_encoding)):
        try:
            text_encoding(name)
        except ValueError as error:
            raise InputError(f"{name!r} {error}.") from None


def _from_options(kind: Any, options: Namespace, prefix: str = "", **given: Any) -> Any:
    """Build a dataclass, taking each field that isn't `given` from the option of that name after `prefix`."""
    taken = {field.name: getattr(options, prefix + field.name) for field in fields(kind) if field.name not in given}
    return kind(**taken, **given)


def _recipe(options: Namespace) -> RowRecipe:
    try:
        start = dt.date.fromisoformat(options.start) if options.start else None
    except ValueError:
        raise InputError("--start must be a day such as 2020-01-31.") from None
    history = options.history
    if history is None:
        history = 0 if options.events else RowRecipe.history
    every = "day" if options.events else options.every or RowRecipe.every
    only_with_texts = options.only_with_texts or not history
    max_texts = options.max_texts or RowRecipe.max_texts
    return _from_options(
        RowRecipe,
        options,
        start=start,
        history=history,
        every=every,
        only_with_texts=only_with_texts,
        max_texts=max_texts,
    )


def _plans(options: Namespace, recipe: RowRecipe, read_log: ReadLog) -> list[Plan]:
    calendar_zone = exchange_zone(options.calendar) if options.calendar else options.calendar
    layout = _from_options(PriceLayout, options, subjects=options.subject, timezone=options.timezone or calendar_zone)
    prices = read_prices(options.prices, layout, recipe, read_log)
    if not options.texts:
        return plan_steps(prices, None, recipe, read_log)
    order = options.text_date_order or options.date_order
    text_layout = _from_options(TextLayout, options, "text_", for_all=options.texts_for_all, date_order=order)
    subjects = [series.name for series in prices.series]
    texts = TextReader(text_layout, layout, subjects, read_log, options.events).read(options.texts)
    if not len(texts.text):
        read_log.note(
            f"No text names a subject of the prices ({abridged(subjects)}). A file of one instrument gives it its own "
            "name, unless --subject gives another."
        )
    if options.events:
        return plan_events(prices, texts, recipe, read_log)
    return plan_steps(prices, texts, recipe, read_log)


def _write(options: Namespace, plans: list[Plan], recipe: RowRecipe) -> list[str]:
    """Write the rows, print a summary and the last prompt, and return advice on an even sample of the rows."""
    directions = np.concatenate([plan.directions[~plan.is_open] for plan in plans])
    total = sum(len(plan.days) for plan in plans)
    stride = math.ceil(total / ADVICE_ROWS)
    wording = EarlierWording(options.to)
    sample = []
    last: Row = {}

    def sampled_rows() -> Iterator[Row]:
        nonlocal last
        for place, row in enumerate(wording.applied_to(rows_of(plans, recipe))):
            if place % stride == 0:
                sample.append((row["prompt"], row["target_direction"], row["date"]))
            last = row
            yield row

    write_rows(options.to, sampled_rows())
    counts = {word: (directions == sign).sum() for word, sign in DIRECTIONS.items()} | {"open": total - len(directions)}
    mix = ", ".join(f"{count:,} {word}" for word, count in counts.items() if count)
    first_date = sample[0][2]
    print(printable(f"Wrote {counted(total, 'row(s)')} to {options.to}, {first_date} to {last['date']}: {mix}."))
    print(f"The last prompt:\n{printable(last['prompt'], keep_lines=True)}")
    resolved = pd.DataFrame(sample, columns=["prompt", "target_direction", "date"]).dropna()
    advice = advise_on_rows(resolved) if len(resolved) else []
    if stride > 1:
        advice = [f"Of one row in {stride}: {line}" for line in advice]
    advice += notes_on_wording(wording)
    if recipe.with_open_rows:
        advice += notes_on_open_rows(plans, recipe)
    if total > MAX_ROWS or options.to.stat().st_size > MAX_FILE_BYTES:
        advice.append(
            f"A study takes up to {MAX_ROWS:,} rows and {MAX_FILE_BYTES // 2**30} GiB, so it will refuse this file. "
            "Make fewer with --start, --subject, a longer --every or --only-with-texts."
        )
    return advice


def main(options: Namespace) -> int:
    _check_output(options)
    _check_combinations(options)
    _check_zones_and_encodings(options)
    recipe = _recipe(options)
    read_log = ReadLog(options.skip_bad)
    try:
        plans = _plans(options, recipe, read_log)
    finally:
        for line in read_log.lines():
            print(printable(line))
    if options.skip_bad:
        listing = options.to.with_suffix(".skipped.jsonl")
        write_rows(listing, read_log.skipped)
        print(printable(f"Unreadable lines skipped: {len(read_log.skipped):,}. Their reasons are in {listing}."))
    has_rows = any(len(plan.days) for plan in plans)
    advice = _write(options, plans, recipe) if has_rows else []
    for line in [*advice, *read_log.notes.values(), *unused_options(options, recipe, read_log.applied)]:
        print(printable(f"Note: {line}"))
    if not has_rows:
        steps = max(recipe.history, 1) + recipe.horizon
        need = "a text needs prices after it" if options.events else f"a subject needs {steps} steps without a gap"
        raise InputError(
            f"No row can be made: {need}. See what was left out, and check --every, --history and --start."
        )
    return 0
