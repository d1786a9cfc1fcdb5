"""One subject's rows as arrays, and their wording. The words are made only as the rows are written."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from heapq import merge
from math import isnan
from operator import itemgetter
from typing import Any

import numpy as np

from recall_pipeline.market.options import RowRecipe
from recall_pipeline.market.series import Series
from recall_pipeline.market.trades import growth, rounded

# For each step: the prompt's adjective and its noun.
STEPS = {
    "row": ("latest", "period"),
    "day": ("daily", "trading day"),
    "week": ("weekly", "week"),
    "month": ("monthly", "month"),
}
BATCH_ROWS = 32
SPLIT_SIZE = 1.15

Row = dict[str, Any]


@dataclass(frozen=True)
class SubjectRows:
    """One subject's rows, as arrays of one length: all that is needed to word and write them."""

    series: Series
    days: np.ndarray
    ends: np.ndarray  # NaT for an open row, whose direction and return then mean nothing.
    latest: np.ndarray  # The place in `series` of the last value that the prompt shows, or -1.
    directions: np.ndarray
    returns: np.ndarray
    texts: np.ndarray
    text_ranges: np.ndarray  # Each row's first text, and the one after its last.
    extras: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def is_open(self) -> np.ndarray:
        return np.isnat(self.ends)


def add_columns_of_the_prices(subjects: list[SubjectRows]) -> None:
    """Give the rows their permanent ids, if any subject has one, and the kept columns.

    A kept value is that beside the last close that the prompt may show, so it was known when the trade started.
    """
    has_ids = any(rows.series.subject_id for rows in subjects)
    for rows in subjects:
        if has_ids:
            rows.extras["subject_id"] = np.broadcast_to(np.array(rows.series.subject_id, object), len(rows.days))
        for name, values in rows.series.kept.items():
            rows.extras[name] = np.append(values, np.array([None]))[rows.latest]


def outcomes(
    series: Series,
    places: np.ndarray,
    entry_levels: np.ndarray,
    exit_levels: np.ndarray,
    recipe: RowRecipe,
    market: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the directions and returns from entry to exit, less the benchmark's returns in `market`.

    `places` has the day of each entry in the series.
    """
    returns = growth(series, entry_levels, exit_levels)
    move = exit_levels - entry_levels
    if market is not None:
        returns = returns - market
        move = returns
        band: float | np.ndarray = recipe.flat_band / 100
    elif recipe.absolute:
        # The band is in the units that were quoted that day, and adjusted levels are not.
        shown = series.shown[places]
        band = recipe.flat_band * np.divide(series.levels[places], shown, out=np.ones(len(shown)), where=shown != 0)
    else:
        band = np.abs(entry_levels) * recipe.flat_band / 100
    # Rounded, so that a move of exactly the band is flat despite binary fractions.
    directions = np.where(np.round(np.abs(move) - band, 12) > 0, np.sign(move), 0)
    return directions.astype(np.int8), rounded(returns)


def _histories(series: Series, latest: np.ndarray, length: int) -> tuple[list[str], list[str]]:
    """Return the values that each prompt shows, as text, and the same rebased for the masked prompt."""
    places = latest[:, None] + np.arange(1 - length, 1)
    values, quoted = series.shown[places], series.quoted[places]

    def spelled(numbers: np.ndarray, form: str) -> list[str]:
        line = ", ".join([form] * length)
        return [line % tuple(row) for row in numbers.tolist()]

    if series.kind == "returns":
        previous = np.where(places > 0, series.levels[places - 1], 1)
        returns = spelled(np.round(100 * (values / previous - 1), 2) + 0.0, "%+.2f%%")
        return returns, returns
    if series.levels is not series.shown and values.all():
        # Closes before a split are restated as they were on the row's own day.
        factors = series.levels[places] / values
        factors /= factors[:, -1:]
        split = (factors > SPLIT_SIZE) | (factors < 1 / SPLIT_SIZE)
        values = np.where(split, np.round(values * factors, 4), values)
        quoted = np.where(split, values, quoted)
    positive = (values > 0).all(axis=1, keepdims=True)
    first = values[:, :1]
    rebased = spelled(np.where(positive, 100 * values / np.where(positive, first, 1), 100 + values - first), "%.2f")
    if series.kind == "adjusted":
        return rebased, rebased
    return spelled(quoted, "%.10g"), rebased


def _questions(rows: SubjectRows, part: slice, recipe: RowRecipe) -> Iterator[tuple[str, str]]:
    """Yield each row's prompt and masked prompt, without its texts."""
    series = rows.series
    adjective, noun = STEPS[recipe.every]
    horizon = f"The next {noun}" if recipe.horizon == 1 else f"Over the next {recipe.horizon} {noun}s"
    against = f", against {recipe.benchmark}," if recipe.benchmark else ""
    masked_against = ", against the market," if recipe.benchmark else ""
    what = "returns" if series.kind == "returns" else "closes"
    latest = rows.latest[part]
    masked_end = f"{horizon}{masked_against} it went"
    if not recipe.history:
        yield from [(f"{horizon}{against or ','} {series.name} went", masked_end)] * len(latest)
        return
    basis = ", rebased to 100" if series.kind == "adjusted" else ""
    for day, shown, rebased in zip(
        _iso_days(series.days[latest]), *_histories(series, latest, recipe.history), strict=True
    ):
        yield (
            f"{series.name} {adjective} {what} to {day}{basis}: {shown}. {horizon}{against} it went",
            f"{adjective.capitalize()} {what}: {rebased}. {masked_end}",
        )


def _iso_days(days: np.ndarray) -> list[str]:
    return np.datetime_as_string(days).tolist()


def _rows(rows: SubjectRows, recipe: RowRecipe) -> Iterator[Row]:
    name = rows.series.name
    for start in range(0, len(rows.days), BATCH_ROWS):
        part = slice(start, start + BATCH_ROWS)
        extras = {key: values[part].tolist() for key, values in rows.extras.items()}
        lines = zip(
            _iso_days(rows.days[part]),
            _iso_days(rows.ends[part]),
            _questions(rows, part, recipe),
            rows.directions[part].tolist(),
            rows.returns[part].tolist(),
            rows.text_ranges[part].tolist(),
            strict=True,
        )
        for place, (day, end, (prompt, masked), direction, size, (first, after)) in enumerate(lines):
            headlines = "\n".join(rows.texts[first:after]) + "\n" if after > first else ""
            row = {
                "id": f"{name} {day}",
                "date": day,
                "outcome_date": end,
                "subject": name,
                "prompt": headlines + prompt,
                "target_direction": direction,
                "return": None if isnan(size) else size,
                "masked_prompt": headlines + masked,
            }
            if end == "NaT":
                row |= dict.fromkeys(("outcome_date", "target_direction", "return"))
            for key, values in extras.items():
                row[key] = values[place]
            yield row


def rows_of(subjects: list[SubjectRows], recipe: RowRecipe) -> Iterator[Row]:
    """Yield the rows by date and then subject, with only a few of each subject in memory at a time."""
    ordered = sorted(subjects, key=lambda rows: rows.series.name)
    return merge(*(_rows(rows, recipe) for rows in ordered), key=itemgetter("date"))
