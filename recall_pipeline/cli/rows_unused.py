"""The options of `recall-pipeline rows` that were given and had no effect."""

from argparse import Namespace
from collections.abc import Iterator

from recall_pipeline.market.options import RowRecipe

_FOR_TEXTS = (
    "--text-column",
    "--text-date-column",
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


def unused_options(options: Namespace, recipe: RowRecipe, applied: set[str]) -> Iterator[str]:
    """`applied` has the options that some file had a use for."""
    reasons = {option: reason for option, reason in _BY_THE_FILES.items() if option not in applied}
    if options.events:
        reasons["--max-texts"] = "each row of --events has one text"
        reasons.pop("--timezone", None)
        if not recipe.history:
            reasons["--max-gap"] = "with --events it applies only to the closes that --history adds"
    else:
        reasons["--open-column"] = "only --events trades at the open"
        if not options.timezone and not options.calendar:
            reasons["--text-timezone"] = "a text's day is taken as written. Give the exchange's zone as --timezone"
    if not options.flat_band:
        reasons["--absolute"] = "it gives the units of --flat-band, which is 0"
    if options.texts_for_all:
        reasons["--text-subject-column"] = "--texts-for-all sends every text to every subject"
    if not options.texts:
        reasons |= dict.fromkeys(_FOR_TEXTS, "there are no --texts")
    for option, reason in reasons.items():
        if getattr(options, option.removeprefix("--").replace("-", "_")):
            yield f"{option} had no effect: {reason}."
