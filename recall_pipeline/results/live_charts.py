"""The curve of a model's live IC, as it stood on each day."""

import numpy as np

from recall_pipeline.forward.live_record import LiveRecord
from recall_pipeline.metrics.figures import FEWEST_BETS
from recall_pipeline.ranking.ranking_entry import RankingEntry
from recall_pipeline.results.chart import GREY, Chart, Line
from recall_pipeline.stats.sequential import sequence_interval
from recall_pipeline.stats.timeline import ALWAYS

_MOST_POINTS, _FEWEST_DATES = 24, 5
# The first intervals span nearly everything, and would flatten the rest of the chart.
_WIDEST_BESIDE_THE_LAST = 3


def live_ic_chart(model: RankingEntry, record: LiveRecord) -> Chart | None:
    """None until the model has a few dates of live rows."""
    if model.live is None or record.dates <= _FEWEST_DATES or record.rows < FEWEST_BETS:
        return None
    series = model.backtest.restricted_to(model.live).ic(ALWAYS)
    dates = series.timeline.dates[series.rows]
    days = np.unique(dates)
    if len(days) <= _FEWEST_DATES:
        return None
    intervals = {}
    for number in np.unique(np.linspace(_FEWEST_DATES, len(days), _MOST_POINTS).astype(int)).tolist():
        rows = series.rows[dates <= days[number - 1]]
        estimate = series.timeline.mean(series.values[rows], rows, series.noise)
        intervals[float(days[number - 1].view(int))] = sequence_interval(estimate, number)
    last = intervals[max(intervals)]
    widest = _WIDEST_BESIDE_THE_LAST * (last.hi - last.lo)
    shown = {day: each for day, each in intervals.items() if each.hi - each.lo <= widest}
    if len(shown) < 2:
        return None
    values, lows, highs = ([getattr(each, end) for each in shown.values()] for end in ("value", "lo", "hi"))
    lines = [Line("live, so far", list(shown), values, lows=lows, highs=highs)]
    if record.backtest and record.backtest.ic and record.backtest.rows >= FEWEST_BETS:
        lines.append(Line("backtest", [min(shown), max(shown)], [record.backtest.ic.value] * 2, GREY, dashed=True))
    caption = "The IC of all its live rows up to each date, with the 95% interval that allows for daily looks."
    return Chart(f"Live IC of {model.id}", caption, "date", "number", lines, level=0)
