"""What a drawn chart holds, read back from its SVG."""

import datetime as dt
import re
import subprocess
import sys
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recall_pipeline.report.charts import charts, drawing, style
from recall_pipeline.results.chart import Chart, Line

DAYS = [18262.0, 18628.0, 18993.0, 19358.0]  # The first days of 2020 to 2023.
CURVE = Chart("t", "", "date", "growth", [Line("m", DAYS, [1, 30, 900, 5000])], [(0, dt.date(2021, 6, 30))])
BARS = Chart(
    "t",
    "",
    "category",
    "percent",
    [Line("", [0, 1], [-0.02, 0.04], style="bars", lows=[-0.03, 0.01], highs=[-0.01, 0.07])],
    categories=["A group with a long, long name", "Another"],
    x_label="group",
)


def texts(chart, size=charts.PHONE):
    return [each.text for each in ElementTree.fromstring(charts.svg(chart, size)).iterfind(".//{*}text")]


def paths(picture, wanted):
    """The corners of each path whose style holds this."""
    found = [path.get("d") for path in picture.iterfind(".//{*}path") if wanted in path.get("style", "")]
    return [np.array(re.findall(r"-?[\d.]+", each), float).reshape(-1, 2) for each in found]


@given(
    st.lists(st.tuples(st.integers(-20_000, 20_000), st.floats(0, 1e12)), min_size=2, unique_by=lambda point: point[0]),
    st.sampled_from(["growth", "number"]),
    st.text(),
)
def test_any_curve_is_a_well_formed_picture_within_its_frame(points, scale, label):
    xs, ys = map(list, zip(*sorted(points), strict=True))
    picture = ElementTree.fromstring(charts.svg(Chart("t", "", "date", scale, [Line(label, xs, ys)])))
    curve = paths(picture, f"stroke: {style.SERIES[0].light}")[0]
    assert np.ptp(curve[:, 0]) > 200
    assert ((curve >= 0) & (curve <= [int(picture.get("width")), int(picture.get("height"))])).all()


@pytest.mark.parametrize("size", [charts.WIDE, charts.PANEL])
@pytest.mark.parametrize("days", [1, 10, 70, 100, 400, 1000, 1200, 8000])
@pytest.mark.parametrize("top", [1.003, 4.5, 11, 1e6])
def test_each_axis_has_at_least_two_labels(size, days, top):
    labels = texts(Chart("t", "", "date", "growth", [Line("", [18300, 18300 + days], [1, top])]), size)
    on_x = [label for label in labels if re.match(r"20[2-4]\d|[A-Z]", label)]
    assert len(on_x) >= 2 and len(labels) - len(on_x) >= 2
    assert len(set(labels)) == len(labels)


def test_a_bar_and_its_interval_end_at_their_labels():
    picture = ElementTree.fromstring(charts.svg(BARS, charts.PHONE))
    grid = [line[0, 1] for line in paths(picture, style.GRID.light)]
    levels = [float(label[:-1]) / 100 for label in texts(BARS) if label.endswith("%")]
    value_at = np.poly1d(np.polyfit(grid, levels, 1))
    bars = [value_at(bar[1, 1]) for bar in paths(picture, f"fill: {style.SERIES[0].light}")]
    assert bars == pytest.approx([-0.02, 0.04], abs=2e-4)
    assert value_at(paths(picture, style.INK.light)[0][:, 1]) == pytest.approx([-0.03, -0.01, 0.01, 0.07], abs=2e-4)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "name", ["$\\nosuch$ costs $5", "<script>alert(1)</script>", "通义千问", "_private", "x" * 150]
)
def test_a_name_stays_whole_and_stays_text(name):
    assert "".join(texts(Chart("t", "", "date", "number", [Line(name, DAYS, [1, 2, 3, 4])]))).endswith(name)


def test_a_drawing_depends_on_nothing_but_its_chart():
    fresh = f"import datetime; from {Chart.__module__} import *; from {drawing.__name__} import draw\n"
    alone = subprocess.check_output([sys.executable, "-c", f"{fresh}print(draw({CURVE!r}, 350, 150)[0])"], text=True)
    with matplotlib.rc_context({"text.usetex": True, "lines.solid_capstyle": "round"}):
        first = drawing.draw(BARS, 900, 250)
        assert drawing.draw(CURVE, 350, 150)[0].strip() == alone.strip()
        assert drawing.draw(BARS, 900, 250) == first
        assert matplotlib.rcParams["text.usetex"]


def test_matplotlib_is_not_loaded_until_something_is_drawn():
    code = "import sys, recall_pipeline.report.page; sys.exit('matplotlib' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
