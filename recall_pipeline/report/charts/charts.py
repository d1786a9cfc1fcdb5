"""Charts as SVG: inside the page, or as a picture on its own. Both follow the reader's theme."""

import base64
import re
from functools import cache, lru_cache
from typing import NamedTuple
from xml.etree import ElementTree

import msgspec

from recall_pipeline.report.charts import style
from recall_pipeline.report.charts.style import LINE_HEIGHT, wrapped
from recall_pipeline.report.templates import render
from recall_pipeline.results.chart import GREY, Chart, small_multiples
from recall_pipeline.store import to_json
from recall_pipeline.text import printable


class Size(NamedTuple):
    """In pixels. The height is the plot's, without its labels and legend."""

    width: int
    height: int


class Drawing(NamedTuple):
    markup: str
    width: int
    height: int


# PHONE fills a phone's screen, and PANEL half of it, with the text at its full size.
WIDE, PHONE, PANEL = Size(900, 250), Size(350, 150), Size(175, 95)
MOST_CURVES_IN_ONE_CHART = 5
MOST_PANELS = 24
_PANELS_IN_A_ROW, _PANEL_GAP = 5, 8
_SPARE_DECIMALS = re.compile(r"(\.\d)\d+")


def _for_a_page(document: str, title: str, width: int, height: int) -> str:
    """Matplotlib's SVG as an element that can stand beside others: no prolog, style sheet or repeated group ids."""
    root = ElementTree.fromstring(document)
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
        element.attrib = {name.rpartition("}")[2]: value for name, value in element.items()}
        element.tail = None
        if element.tag != "text":
            element.text = None
        if element.tag == "g":
            element.attrib.pop("id", None)
        if element.tag == "path":
            element.set("d", " ".join(_SPARE_DECIMALS.sub(r"\1", element.get("d", "")).split()))
    for marker in root.iterfind(".//defs/path"):
        marker.attrib.pop("style", None)  # It then takes the colour of each use, which the dark theme can change.
    root[:] = root.findall("g")
    root.attrib = {
        "class": "chart",
        "role": "img",
        "aria-label": printable(title),
        "width": str(width),
        "height": str(height),
        "viewBox": f"0 0 {width} {height}",
    }
    return ElementTree.tostring(root, "unicode")


@lru_cache(maxsize=1024)
def _drawn(chart_json: bytes, size: Size) -> Drawing:
    from recall_pipeline.report.charts.drawing import draw  # Only a run that draws should wait for matplotlib to load.

    chart = msgspec.json.decode(chart_json, type=Chart)
    document, height = draw(chart, *size)
    return Drawing(_for_a_page(document, chart.title, size.width, height), size.width, height)


def drawn(chart: Chart, size: Size = PHONE) -> Drawing:
    """The chart as an element of a page that has `css()`. It is drawn once, though several outputs show it."""
    # Through JSON and back, so that a chart which was stored has the same key as the one just made.
    return _drawn(to_json(msgspec.json.decode(to_json(chart), type=Chart)), size)


@cache
def css() -> str:
    return render("chart.css.jinja", paper=style.PAPER, colours=[style.INK, style.GRID, *style.SERIES])


def panels(chart: Chart) -> list[Chart]:
    """A small chart for each model, or none if they are few enough to share one."""
    if len({line.label for line in chart.lines if line.colour != GREY}) <= MOST_CURVES_IN_ONE_CHART:
        return []
    return small_multiples(chart)


def _picture(title: str, drawings: list[tuple[int, int, Drawing]], headings: list[tuple[int, int, str]]) -> str:
    return render(
        "picture.svg.jinja",
        title=printable(title),
        css=css(),
        ink=style.INK.light,
        width=max(x + drawing.width for x, _, drawing in drawings),
        height=max(y + drawing.height for _, y, drawing in drawings),
        drawings=drawings,
        headings=headings,
    )


def _verdict(panel: Chart) -> list[str]:
    return [f"(memory: {panel.verdicts[panel.title]})"] if panel.title in panel.verdicts else []


def _grid(title: str, charts: list[Chart]) -> str:
    """The first of these charts in rows, each under its title."""
    shown = charts[:MOST_PANELS]
    drawings, headings, top = [], [], 0
    if len(shown) < len(charts):
        headings.append((_PANEL_GAP, LINE_HEIGHT, f"{len(shown)} of {len(charts)} models, leaders and suspects first:"))
        top = 2 * LINE_HEIGHT
    for start in range(0, len(shown), _PANELS_IN_A_ROW):
        row = shown[start : start + _PANELS_IN_A_ROW]
        titles = [[*wrapped(chart.title, PANEL.width), *_verdict(chart)] for chart in row]
        top += LINE_HEIGHT * max(map(len, titles))
        for column, (chart, lines) in enumerate(zip(row, titles, strict=True)):
            left = _PANEL_GAP + column * (PANEL.width + _PANEL_GAP)
            drawings.append((left, top + 4, drawn(chart, PANEL)))
            headings += [(left, top - LINE_HEIGHT * above, line) for above, line in enumerate(reversed(lines))][::-1]
        top += drawings[-1][2].height + _PANEL_GAP
    return _picture(title, drawings, headings)


def svg(chart: Chart, size: Size = WIDE) -> str:
    """The chart as a file of its own."""
    small = panels(chart)
    if small:
        return _grid(chart.title, small)
    return _picture(chart.title, [(0, 0, drawn(chart, size))], [])


def address(chart: Chart, size: Size = WIDE) -> str:
    """The same as a data URL, for Markdown that has no file beside it."""
    return "data:image/svg+xml;base64," + base64.b64encode(svg(chart, size).encode()).decode()
