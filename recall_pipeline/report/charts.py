"""Line charts as SVG that stretches to any width with its text unscaled, and follows the reader's theme."""

import base64
import datetime as dt
import math
from collections.abc import Sequence

import numpy as np

from recall_pipeline.report.templates import render
from recall_pipeline.results.chart import Chart, Scale

_EPOCH = dt.date(1970, 1, 1)
_MOST_TICKS = 5
_COLOURS = 8
_LONGEST_LABEL = 48

Ticks = list[tuple[float, str]]


def _round_steps(low: float, high: float, steps: Sequence[float]) -> np.ndarray:
    step = next((step for step in steps if (high - low) / step <= _MOST_TICKS), steps[-1])
    return np.arange(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1) * step


def _ticks(scale: Scale, low: float, high: float, logarithmic: bool) -> Ticks:
    if scale == "date" and high - low > 70:
        first, last = (np.datetime64(round(day), "D").astype("datetime64[M]").view(int) for day in (low, high))
        months = (
            _round_steps(first + 0.5, last, [1, 3, 6, 12, 24, 60, 120, 240, 600]).astype(int).astype("datetime64[M]")
        )
        shown = 7 if (months.view(int) % 12).any() else 4
        return [(month.astype("datetime64[D]").view(int), str(month)[:shown]) for month in months]
    if logarithmic:
        base = 2 if high - low < 1.7 else 10
        powers = _round_steps(low / math.log10(base), high / math.log10(base), [1, 2, 5, 10])
        return [(power * math.log10(base), f"{float(base) ** power:g}") for power in powers]
    size = 10 ** math.floor(math.log10((high - low) / _MOST_TICKS))
    smallest_step = 1 if scale == "date" else 0
    values = _round_steps(low, high, [max(size * n, smallest_step) for n in (1, 2, 5, 10)]).tolist()
    if scale == "date":
        return [(day, f"{_EPOCH + dt.timedelta(day):%b %d}") for day in values]
    return [(value, f"{value:z.0%}" if scale == "share" else f"{value:zg}") for value in values]


def svg(chart: Chart, height: int = 260, width: str = "100%") -> str:
    xs, ys = ([np.array(getattr(line, axis), float) for line in chart.lines] for axis in ("xs", "ys"))
    logarithmic = chart.y == "growth" and np.concatenate(ys).max() > 4
    if logarithmic:
        ys = [np.log10(values.clip(1e-3)) for values in ys]
    (left, right), (bottom, top) = ((values.min(), values.max()) for values in map(np.concatenate, (xs, ys)))
    if chart.y == "share":
        bottom, top = 0, 1 if chart.x == "date" else top
    right, top = max(right, left + 1), max(top, bottom + 0.01)

    def across(x: np.ndarray | float) -> np.ndarray:
        return np.round(100 * (x - left) / (right - left), 2)

    def down(y: np.ndarray | float) -> np.ndarray:
        return np.round(100 * (top - y) / (top - bottom), 2)

    def colour(number: int) -> str:
        return f"c{number % _COLOURS}" if number >= 0 else "grey"

    labels = {line.colour: line.label for line in chart.lines}
    cutoffs = {number: across((day - _EPOCH).days) for number, day in chart.cutoffs}
    return render(
        "chart.svg.jinja",
        title=chart.title,
        width=width,
        height=height,
        x_ticks=[(across(x), text) for x, text in _ticks(chart.x, left, right, False)],
        y_ticks=[(down(y), text) for y, text in _ticks(chart.y, bottom, top, logarithmic)],
        lines=[
            (
                " ".join(f"{x:g},{y:g}" for x, y in zip(across(x), down(y), strict=True)),
                colour(line.colour),
                line.dashed,
            )
            for line, x, y in zip(chart.lines, xs, ys, strict=True)
        ],
        cutoffs=[(x, colour(number)) for number, x in cutoffs.items() if 0 <= x <= 100],
        legend=[
            (text if len(text) <= _LONGEST_LABEL else f"…{text[-_LONGEST_LABEL:]}", colour(number))
            for number, text in labels.items()
        ],
    )


def address(chart: Chart, height: int = 200, width: int = 480) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(svg(chart, height, str(width)).encode()).decode()
