"""Where a security is delisted, and the return that its holders got then."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from recall_pipeline.market.read_log import ReadLog
from recall_pipeline.market.series import Lines, Series

_ROLES = ("delisting_return", "delisted", "final_return")


def _marked(lines: Lines) -> np.ndarray:
    has_return = ~np.isnan(lines.column("delisting_return"))
    return has_return | (lines.column("delisted") == 1) | (lines.column("final_return") == 1)


def cut_at_delistings(lines: Lines, read_log: ReadLog) -> Iterator[Lines]:
    """Yield the lines in parts, cut after each delisting. What is listed later is another security."""
    if not lines.columns.keys() & _ROLES:
        yield lines
        return
    # A mark that was joined on from a table of companies is on every line, and says nothing of the day.
    for role in _ROLES:
        if role in lines.columns and len(lines.days) > 1 and not np.isnan(lines.columns[role][:2]).any():
            read_log.note_count(
                1,
                "delisting mark(s) repeated from a subject's first line on",
                lines.name,
                "Such a mark has no day, so it is not used. Keep it on the day of the delisting alone.",
            )
            lines = replace(lines, columns={other: values for other, values in lines.columns.items() if other != role})
    marked = _marked(lines)
    # A mark may stay on after the delisting, over closes that only repeat the last.
    repeated = marked & np.r_[False, marked[:-1]] & np.isnan(lines.column("delisting_return"))
    if repeated.any():
        read_log.leave_out(repeated.sum(), "line(s) after a delisting", f"{lines.name} on {lines.days[repeated][0]}")
        lines, marked = lines.at(~repeated), marked[~repeated]
    ends = np.flatnonzero(marked[:-1] & ~marked[1:]) + 1
    for start, end in zip([0, *ends], [*ends, len(marked)], strict=True):
        yield lines.at(slice(start, end))


def with_delisting(series: Series, lines: Lines, read_log: ReadLog) -> Series:
    """Return the series with the return that followed its last trade, if its lines end in a delisting."""
    # CRSP's newer files give that return on a last line without a price.
    later = lines.column("return")[lines.days > series.days[-1]]
    later = later[~np.isnan(later)]
    if not later.any() and not _marked(lines)[-1]:
        return series
    stated = lines.column("delisting_return")[-1]
    in_usual_column = lines.column("final_return")[-1] == 1 and not np.isnan(lines.column("return")[-1])
    growth = np.prod(1 + later)
    if not in_usual_column and not np.isnan(stated):
        growth *= 1 + stated
    elif not in_usual_column and not len(later):
        read_log.note_count(
            1,
            "delisting(s) with no return",
            f"{series.name} on {lines.days[-1]}",
            "Labels end at the last close, and so miss any loss after it. Add that return in a column DLRET.",
        )
        return replace(series, delisted=True)
    if in_usual_column and len(series.days) > 1 and lines.days[-1] == series.days[-1]:
        # It is the return since the last trade, so the blanks of a halt hide nothing.
        series = replace(series, unknown_returns=np.r_[series.unknown_returns[:-1], series.unknown_returns[-2]])
    if lines.days[-1] > series.days[-1]:
        series = series.at(np.r_[np.arange(len(series.days)), -1])
        series.days[-1] = lines.days[-1]
        if series.opens is not None:
            series.opens[-1] = np.nan
    return replace(series, levels=np.r_[series.levels[:-1], series.levels[-1] * growth], delisted=True)
