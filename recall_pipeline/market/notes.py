"""What `rows` says of its open rows, so that no answer turns out late unawares, and of options that had no effect."""

import datetime as dt
from collections.abc import Iterator

import numpy as np

from recall_pipeline.market.options import RowOptions, RowRecipe, flag
from recall_pipeline.market.read_log import counted
from recall_pipeline.market.subject_rows import SubjectRows

_FOR_TEXTS = (
    "--text-column",
    "--text-date-column",
    "--text-updated-column",
    "--text-subject-column",
    "--text-date-order",
    "--text-timezone",
    "--text-encoding",
    "--text-sheet",
    "--texts-for-all",
    "--max-texts",
)
# Why an option had no effect, if no file had a use for it.
_BY_THE_FILES = {
    "--subject-column": "the header names the subjects",
    "--wide": "the header names a field and a subject for each column",
    "--shown-column": "the prompts show returns, or each column is a subject",
    "--open-column": "opens are used only beside unadjusted closes",
    "--dated": "the values are not weekly or monthly bars, nor stamped on the evening before",
    "--timezone": "no price or text has a time to convert",
    "--sheet": "no file of prices is a workbook",
    "--encoding": "no file of prices is text",
    "--text-sheet": "no file of texts is a workbook",
    "--text-encoding": "the files of texts are workbooks or Parquet",
    "--text-timezone": "every time names its own zone",
}


def _deadlines(subjects: list[SubjectRows]) -> list[str]:
    """Return the open rows' deadlines. They are in UTC and in ISO form, so that text sorts as time does."""
    each = (rows.extras["deadline"][rows.is_open] for rows in subjects if "deadline" in rows.extras)
    return sorted(deadline for deadlines in each for deadline in deadlines if deadline)


def notes_on_open_rows(subjects: list[SubjectRows], recipe: RowRecipe) -> Iterator[str]:
    with_open_rows = [rows for rows in subjects if rows.is_open.any()]
    if not with_open_rows:
        newest = "text has a trade that ends after the last price" if recipe.events else "subject's last step has a row"
        yield f"No row is open: no {newest}. See what was left out."
        return
    deadlines = _deadlines(with_open_rows)
    if not recipe.calendar or not deadlines:
        yield (
            "The open rows have no deadline, so an answer is live only until the end of its row's day in the study's "
            "`timezone`. With a --calendar that covers these days, it is live until the next opening bell."
        )
        return
    now = np.datetime64(dt.datetime.now(dt.UTC).replace(tzinfo=None), "s")
    coming = [deadline for deadline in deadlines if deadline > f"{now}Z"]
    if coming:
        yield f"{counted(len(coming), 'open row(s)')} can still be answered live. The first deadline is {coming[0]}."
    else:
        yield f"The last deadline of an open row was {deadlines[-1]}, so an answer given now would not be live."


def unused_options(options: RowOptions, has_texts: bool, applied: set[str]) -> Iterator[str]:
    """Yield a note on each option that was given and had no effect. `applied` has those that some file used."""
    recipe = options.recipe
    reasons = {option: reason for option, reason in _BY_THE_FILES.items() if option not in applied}
    if recipe.events:
        reasons["--max-texts"] = "each row of --events has one text"
        reasons.pop("--timezone", None)
        if not recipe.history:
            reasons["--max-gap"] = "with --events it applies only to the closes that --history adds"
    else:
        if not options.prices.timezone:
            reasons["--text-timezone"] = "a text's day is taken as written. Give the exchange's zone as --timezone"
    if not recipe.flat_band:
        reasons["--absolute"] = "it gives the units of --flat-band, which is 0"
    if options.texts.for_all:
        reasons["--text-subject-column"] = "--texts-for-all sends every text to every subject"
    if not has_texts:
        reasons |= dict.fromkeys(_FOR_TEXTS, "there are no --texts")
    given = [flag(name) for name, value in options.given.items() if value]
    for option, reason in reasons.items():
        if option in given:
            yield f"{option} had no effect: {reason}."
