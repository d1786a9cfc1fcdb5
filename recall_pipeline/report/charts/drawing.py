"""Draws a chart with matplotlib, as SVG whose text stays text. One point of the figure is one pixel of the page.

The margins and ticks are set here, because matplotlib's constrained layout takes over four times as long a chart.
"""

import datetime as dt
import io
import math
import threading
import warnings
from collections.abc import Sequence
from functools import cache
from typing import Any

import matplotlib
import numpy as np
from matplotlib import dates, ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from recall_pipeline.report.charts import style
from recall_pipeline.report.charts.style import CHARACTER_WIDTH, FONT_SIZE, LINE_HEIGHT, text_width, wrapped
from recall_pipeline.results.chart import GREY, Chart, Line, Scale

_SETTINGS: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "recall-pipeline",  # Or the ids in the SVG would be random.
    "text.parse_math": False,
    "font.family": "DejaVu Sans",  # It comes with matplotlib, so the layout is the same on every machine.
    "font.size": FONT_SIZE,
    "text.color": style.INK.light,
    "axes.labelcolor": style.INK.light,
    "xtick.color": style.INK.light,
    "ytick.color": style.INK.light,
    "grid.color": style.GRID.light,
    "path.simplify_threshold": 0.3,
}
_STYLE_NAMES = [name for name in matplotlib.rcParamsDefault if name not in ("backend", "interactive")]
_EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
_POINTS_AN_INCH = 72
_GROWTH_FOR_A_LOG_SCALE = 10
_LEAST_GROWTH = 1e-3
_LEGEND_HANDLE_WIDTH = 44
# The axes are shared, and so are matplotlib's settings.
_LOCK = threading.Lock()

Limits = tuple[float, float]
Ticks = dict[float, str]


def _colour(number: int) -> str:
    return style.INK.light if number == GREY else style.SERIES[number % len(style.SERIES)].light


def _x_limits(chart: Chart) -> Limits:
    if chart.x == "category":
        return -0.5, len(chart.categories) - 0.5
    if chart.x == "share":
        return 0, 1
    xs = np.concatenate([chart.x_range, *(line.xs for line in chart.lines)])
    low, high = xs.min(), xs.max()
    if chart.x == "date" and high - low < 3:
        return low - 1.5, high + 1.5
    if low == high:
        return low - 1, high + 1
    if all(line.style == "line" for line in chart.lines):
        return low, high
    margin = (high - low) / max(len(np.unique(xs)) - 1, 1) / 2
    return low - margin, high + margin


def _y_values(chart: Chart) -> np.ndarray:
    """All that the y axis must span."""
    parts = [chart.y_range, *(values for line in chart.lines for values in (line.ys, line.lows, line.highs))]
    if chart.level is not None:
        parts.append([chart.level])
    if chart.y == "share" or any(line.style == "bars" for line in chart.lines):
        parts.append([0])
    if chart.y == "share" and (chart.x == "date" or chart.diagonal):
        parts.append([1])
    return np.concatenate(parts)


def _is_logarithmic(chart: Chart) -> bool:
    values = _y_values(chart).clip(_LEAST_GROWTH)
    return chart.y == "growth" and values.max() > max(_GROWTH_FOR_A_LOG_SCALE * values.min(), 2)


def _y_limits(chart: Chart) -> Limits:
    values = _y_values(chart)
    low, high = values.min(), values.max()
    if _is_logarithmic(chart):
        return max(low, _LEAST_GROWTH) / 1.1, high * 1.1
    margin = 0.04 * (high - low)
    if margin <= 1e-6 * max(abs(high), 1e-3):  # A flat line.
        margin = 0.01 * max(abs(high), 1)
    return low - margin, high + margin


def _within(values: Any, limits: Limits) -> list[float]:
    return [float(value) for value in values if limits[0] <= value <= limits[1]]


def _number_ticks(scale: Scale, limits: Limits, most: int) -> Ticks:
    locator = ticker.MaxNLocator(most, steps=[1, 2, 5, 10], min_n_ticks=most // 2)
    values = _within(np.round(locator.tick_values(*limits), 12), limits)
    if scale in ("share", "percent"):
        return {value: f"{100 * value:z,g}%" for value in values}
    return {value: f"{value:z,g}" for value in values}


def _log_ticks(limits: Limits, most: int) -> Ticks:
    decades = math.log10(limits[1] / limits[0])
    if decades < 1.7:
        locator = ticker.LogLocator(subs=(1, 2, 5), numticks=10)
    elif decades < 3:
        locator = ticker.LogLocator(subs=(1, 3), numticks=10)
    else:
        locator = ticker.LogLocator(numticks=most + 1)
    return {value: f"{value:,g}" for value in _within(locator.tick_values(*limits), limits)}


def _date_ticks(limits: Limits, width: float) -> Ticks:
    first, last = (_EPOCH + dt.timedelta(days) for days in limits)
    spans_months = limits[1] - limits[0] > 92
    locator = dates.AutoDateLocator(dt.UTC, minticks=3, maxticks=10, interval_multiples=spans_months)
    days = _within(locator.tick_values(first, last) - dates.date2num(_EPOCH), limits)
    moments = [_EPOCH + dt.timedelta(day) for day in days]
    if any(moment.day != 1 for moment in moments):
        form = "%b %d"
    elif any(moment.month != 1 for moment in moments):
        form = "%Y-%m"
    else:
        form = "%Y"
    return _spaced({day: f"{moment:{form}}" for day, moment in zip(days, moments, strict=True)}, limits, width)


def _spaced(ticks: Ticks, limits: Limits, width: float) -> Ticks:
    """Every tick, or every second or third, so that the labels don't touch."""
    if len(ticks) < 2:
        return ticks
    gap = np.diff(list(ticks)).min() / (limits[1] - limits[0]) * width
    needed = max(map(text_width, ticks.values())) + CHARACTER_WIDTH
    return dict(list(ticks.items())[:: math.ceil(needed / gap)])


def _x_ticks(chart: Chart, limits: Limits, width: float) -> Ticks:
    if chart.x == "date":
        return _date_ticks(limits, width)
    if chart.x == "category":
        return {position: "\n".join(wrapped(name, 150)) for position, name in enumerate(chart.categories)}
    return _spaced(_number_ticks(chart.x, limits, 6), limits, width)


def _side_by_side(chart: Chart, line: Line) -> tuple[np.ndarray, float]:
    """Where a series' marks stand and how wide they are, beside those of the other series of its style."""
    alike = [other for other in chart.lines if other.style == line.style]
    xs = np.unique(np.concatenate([other.xs for other in alike]))
    spacing = np.diff(xs).min() if len(xs) > 1 and chart.x != "category" else 1
    width = 0.7 * spacing / len(alike)
    place = next(place for place, other in enumerate(alike) if other is line)
    return np.array(line.xs) + (place - (len(alike) - 1) / 2) * width, width


def _series(chart: Chart, line: Line, floor: float) -> list[Artist]:
    """The artists of one series. The first stands for it in the legend."""
    colour = _colour(line.colour)
    xs = np.array(line.xs, float)
    ys, lows, highs = (np.array(values, float).clip(floor) for values in (line.ys, line.lows, line.highs))
    artists: list[Artist] = []
    if line.style == "line":
        stroke: dict[str, Any] = {"linestyle": "--", "linewidth": 1.1} if line.dashed else {"linewidth": 1.7}
        artists.append(Line2D(xs, ys, color=colour, marker="o" if len(xs) == 1 else "", **stroke))
        if line.lows:
            band = np.column_stack([np.r_[xs, xs[::-1]], np.r_[lows, highs[::-1]]])
            artists.append(PolyCollection([band], facecolor=colour, linewidth=0, alpha=0.18, zorder=1.6))
        return artists
    width = 0.0
    if line.style == "bars" or chart.x == "category":
        xs, width = _side_by_side(chart, line)
    if line.style == "bars":
        sides = zip(xs - width / 2, xs + width / 2, ys, strict=True)
        bars = [[(left, 0), (left, y), (right, y), (right, 0)] for left, right, y in sides]
        artists.append(PolyCollection(bars, facecolor=colour, linewidth=0, alpha=0.75, zorder=1.6))
    else:
        artists.append(Line2D(xs, ys, color=colour, linestyle="", marker="o", markersize=5))
    if line.lows:
        # One line with gaps is quicker to draw than one for each error bar.
        ends = np.column_stack([lows, highs, np.full(len(xs), np.nan)]).ravel()
        ink = style.INK.light if line.style == "bars" else colour
        artists.append(Line2D(xs.repeat(3), ends, color=ink, linewidth=1.1))
    return artists


def _references(chart: Chart, x_limits: Limits, y_limits: Limits) -> list[Artist]:
    """Return the level, the diagonal, the cutoffs and the starts of the live records."""
    grey: dict[str, Any] = {"color": style.INK.light, "linewidth": 0.8, "zorder": 1.8}
    artists: list[Artist] = []
    if chart.level is not None:
        artists.append(Line2D(x_limits, [chart.level, chart.level], **grey))
    if chart.diagonal:
        ends = [max(x_limits[0], y_limits[0]), min(x_limits[1], y_limits[1])]
        artists.append(Line2D(ends, ends, **grey))
    cutoffs = _upright_lines(chart.cutoffs, x_limits, y_limits, dashes=(7, 3))
    return [*artists, *cutoffs, *_upright_lines(chart.live_from, x_limits, y_limits, dashes=(1.5, 2))]


def _upright_lines(
    marks: list[tuple[int, dt.date]], x_limits: Limits, y_limits: Limits, dashes: tuple[float, float]
) -> list[Artist]:
    """Return a line at each of these dates. One that several models share is grey."""
    colours: dict[int, int] = {}
    for colour, date in marks:
        day = (date - _EPOCH.date()).days
        colours[day] = GREY if day in colours else colour
    return [
        Line2D([day, day], y_limits, color=_colour(colour), linewidth=1.1, dashes=dashes)
        for day, colour in colours.items()
        if x_limits[0] <= day <= x_limits[1]
    ]


def _legend_layout(labels: Sequence[str], width: int) -> tuple[list[str], int, float]:
    """The labels, wrapped and never cut, the number of columns, and the legend's height."""
    if not labels:
        return [], 0, 0
    lines = [wrapped(label, width - _LEGEND_HANDLE_WIDTH) for label in labels]
    texts = ["\n".join(each) for each in lines]
    if sum(text_width(text) + _LEGEND_HANDLE_WIDTH for text in texts) <= width:
        return texts, len(texts), LINE_HEIGHT * max(map(len, lines)) + 6
    return texts, 1, LINE_HEIGHT * sum(map(len, lines)) + 3 * len(lines) + 6


@cache
def _axes() -> Axes:
    """The axes that every chart is drawn on. Making new ones would take twice as long as the drawing itself."""
    figure = Figure(dpi=_POINTS_AN_INCH, frameon=False)
    FigureCanvasSVG(figure)
    axes = figure.add_axes((0, 0, 1, 1), frameon=False)
    axes.grid(axis="y")
    axes.set_axisbelow(True)
    axes.tick_params(left=False, length=3, pad=3)
    axes.set_title("", y=1)  # With a fixed place, matplotlib doesn't measure every label to find one.
    return axes


def _lay_out(axes: Axes, chart: Chart, width: int, height: int, legend_height: float) -> int:
    """Set the scales, the labels and the margins. Return the figure's height, which grows with what is below it."""
    x_limits, y_limits = _x_limits(chart), _y_limits(chart)
    most = 4 if height < 130 else 6
    is_logarithmic = _is_logarithmic(chart)
    y_ticks = _log_ticks(y_limits, most) if is_logarithmic else _number_ticks(chart.y, y_limits, most)
    left = max(map(text_width, y_ticks.values()), default=0) + 9
    if chart.y_label:
        left += LINE_HEIGHT + 4
    plot_width = width - left - (6 if chart.x == "category" else 20)
    x_ticks = _x_ticks(chart, x_limits, plot_width)
    widest = max(map(text_width, x_ticks.values()), default=0)
    is_upright = chart.x == "category" and widest + 2 > plot_width / len(x_ticks)
    below = legend_height + 9 + (widest if is_upright else LINE_HEIGHT)
    if chart.x_label:
        below += LINE_HEIGHT + 2
    total = math.ceil(8 + height + below)

    axes.figure.set_size_inches(width / _POINTS_AN_INCH, total / _POINTS_AN_INCH)  # type: ignore[union-attr]
    axes.set_position((left / width, below / total, plot_width / width, height / total))
    axes.set_yscale("linear")
    axes.set(xlim=x_limits, ylim=y_limits, xlabel=chart.x_label, ylabel=chart.y_label)
    if is_logarithmic:
        axes.set_yscale("log")
        axes.minorticks_off()
    axes.set_xticks(list(x_ticks), list(x_ticks.values()), rotation=90 if is_upright else 0)
    axes.set_yticks(list(y_ticks), list(y_ticks.values()))
    axes.xaxis.set_label_coords(0.5, (legend_height + LINE_HEIGHT + 2 - below) / height)
    axes.yaxis.set_label_coords((LINE_HEIGHT - left) / plot_width, 0.5)
    return total


def _draw(chart: Chart, width: int, height: int) -> tuple[str, int]:
    axes = _axes()
    for old in [*axes.lines, *axes.collections, *axes.figure.legends]:
        old.remove()
    labels = list(dict.fromkeys(line.label for line in chart.lines if line.label))
    texts, columns, legend_height = _legend_layout(labels, width)
    total = _lay_out(axes, chart, width, height, legend_height)

    artists = _references(chart, axes.get_xlim(), axes.get_ylim())
    handles: dict[str, Artist] = {}
    for line in chart.lines:
        own = _series(chart, line, floor=axes.get_ylim()[0])
        handles.setdefault(line.label, own[0])
        artists += own
    for artist in artists:
        # The limits span every value, so nothing needs a clipping path.
        axes.add_artist(artist).set_clip_on(False)
    if labels:
        spacing = {"borderpad": 0, "borderaxespad": 0.3, "labelspacing": 0.3, "columnspacing": 1.2, "handlelength": 1.6}
        shown = [handles[label] for label in labels]
        axes.figure.legend(shown, texts, loc="lower left", ncols=columns, frameon=False, **spacing)
    text = io.StringIO()
    axes.figure.canvas.print_svg(text, metadata={"Date": None})  # type: ignore[attr-defined]
    return text.getvalue(), total


def _settings() -> dict[Any, Any]:
    """Ours, and matplotlib's default for each one that the user has changed for their own plots."""
    defaults = matplotlib.rcParamsDefault
    changed = [name for name in _STYLE_NAMES if matplotlib.rcParams[name] != defaults[name]]
    return {name: defaults[name] for name in changed} | _SETTINGS


def draw(chart: Chart, width: int, height: int) -> tuple[str, int]:
    """Return the chart as an SVG document, and that document's height. `height` is the plot's own."""
    with _LOCK, matplotlib.rc_context(_settings()), warnings.catch_warnings():
        # The reader's browser draws the text, in fonts that have these letters.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        return _draw(chart, width, height)
