"""What a chart shows, apart from how it is drawn."""

import datetime as dt
from dataclasses import dataclass, field, replace
from typing import Literal

# A "share" lies between 0 and 1, and a "percent" is any fraction, such as a return. Both are labelled in percent.
Scale = Literal["date", "number", "share", "percent", "growth", "category"]
Style = Literal["line", "points", "bars"]
GREY = -1


@dataclass(frozen=True)
class Line:
    """One series. Dates are days since 1970, and categories are positions in the chart's `categories`.

    `lows` and `highs` are the ends of each value's interval. They are drawn as a band around a line, and as an
    error bar on a point or a bar. A series with an empty label is left out of the legend.
    """

    label: str
    xs: list[float]
    ys: list[float]
    colour: int = 0
    dashed: bool = False
    style: Style = "line"
    lows: list[float] = field(default_factory=list)
    highs: list[float] = field(default_factory=list)


@dataclass(frozen=True)
class Chart:
    """`cutoffs` holds, for each colour that has one, a date to mark, and `live_from` the date on which it goes live.
    `verdicts` has the verdict on memory of each label.

    `level` is a value of y to draw a reference line at, such as 0, and `diagonal` draws the line y = x.
    `x_range` and `y_range` are values that the axes must span, besides those of the lines.
    """

    title: str
    caption: str
    x: Scale
    y: Scale
    lines: list[Line]
    cutoffs: list[tuple[int, dt.date]] = field(default_factory=list)
    categories: list[str] = field(default_factory=list)
    level: float | None = None
    diagonal: bool = False
    x_label: str = ""
    y_label: str = ""
    x_range: list[float] = field(default_factory=list)
    y_range: list[float] = field(default_factory=list)
    live_from: list[tuple[int, dt.date]] = field(default_factory=list)
    verdicts: dict[str, str] = field(default_factory=dict)


def _y_span(lines: list[Line]) -> list[float]:
    ys = [y for line in lines for y in (*line.ys, *line.lows, *line.highs)]
    return [min(ys), max(ys)] if ys else []


def on_one_scale(charts: dict[str, Chart]) -> dict[str, Chart]:
    """The same charts, with y axes that span the values of them all."""
    span = _y_span([line for chart in charts.values() for line in chart.lines])
    return {name: replace(chart, y_range=span) for name, chart in charts.items()}


def small_multiples(chart: Chart) -> list[Chart]:
    """One chart for each label, with that label as its title, and all on the same axes. Grey lines are in each."""
    xs = [x for line in chart.lines for x in line.xs]
    shared = [replace(line, label="") for line in chart.lines if line.colour == GREY]
    colours = {line.label: line.colour for line in chart.lines if line.colour != GREY}
    frame = replace(chart, caption="", x_range=[min(xs), max(xs)], y_range=_y_span(chart.lines))
    return [
        replace(
            frame,
            title=label,
            lines=shared + [replace(line, label="", colour=0) for line in chart.lines if line.label == label],
            cutoffs=[(GREY, day) for marked, day in chart.cutoffs if marked == colour],
            live_from=[(GREY, day) for marked, day in chart.live_from if marked == colour],
        )
        for label, colour in colours.items()
    ]
