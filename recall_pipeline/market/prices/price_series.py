"""A series for each subject, from any number of files."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from recall_pipeline.errors import InputError
from recall_pipeline.market.options import PriceLayout, RowRecipe
from recall_pipeline.market.prices.adjusting import make_series
from recall_pipeline.market.prices.bar_dates import dated_by_end
from recall_pipeline.market.prices.delistings import cut_at_delistings, with_delisting
from recall_pipeline.market.prices.kept_columns import KEPT, KeptValues
from recall_pipeline.market.prices.price_file import read_price_file
from recall_pipeline.market.prices.securities import join_successive, securities, under_each_name
from recall_pipeline.market.prices.traded_closes import on_calendar, with_halts
from recall_pipeline.market.prices.value_checks import (
    note_splits,
    refuse_returns_as_levels,
    with_opens_checked,
    with_sign_checked,
    without_padding,
)
from recall_pipeline.market.read_log import ReadLog, abridged
from recall_pipeline.market.series import Lines, Prices, Series
from recall_pipeline.market.sessions import Sessions
from recall_pipeline.market.source_files import FileOrFrame, files_in, subject_in_name
from recall_pipeline.tables.subjects import subject_key

_ADJUSTING_ROLES = ("adjusted", "splits", "split_ratio", "divisor", "multiplier")


def read_prices(sources: Sequence[FileOrFrame], layout: PriceLayout, recipe: RowRecipe, read_log: ReadLog) -> Prices:
    """Read files and folders of prices, and return a checked series for each subject and the benchmark."""
    files = files_in(sources)
    if not files:
        raise InputError("The list of prices is empty. Give a file or a DataFrame.")
    renamed = layout.subjects[0] if len(layout.subjects) == len(files) == 1 else None
    if layout.subjects and recipe.benchmark:
        layout = replace(layout, subjects=[*layout.subjects, recipe.benchmark])
    kept = KeptValues()
    frames = [read_price_file(file, layout, recipe, renamed or subject_in_name(file), kept, read_log) for file in files]
    offered = [name for frame in frames for name in frame.attrs.pop("offered")]
    _require_subjects(sources, offered, [*layout.subjects, *filter(None, [recipe.benchmark])])
    _require_kept_columns(frames, layout.keep)
    frames = [frame for frame in frames if len(frame)]
    if not frames:
        return Prices([], None, np.zeros(0, "M8[D]"))
    subjects = _one_spelling(union_categoricals([frame.pop("subject") for frame in frames]))
    ids = _ids(frames)
    lines = pd.concat(frames, ignore_index=True) if len(frames) > 1 else frames[0]
    columns = {str(name): values.to_numpy() for name, values in lines.items()}
    days = columns.pop("day").astype("M8[D]")
    listed = np.sort(pd.unique(days.view(np.int64))).astype("M8[D]")
    weekdays = listed[np.is_busday(listed)]
    sessions = Sessions.around(listed, recipe.calendar, recipe.close_time, layout.timezone) if recipe.calendar else None
    kept_values = kept.as_array()
    found = []
    for security in securities(subjects, ids, days, columns, read_log):
        for listing in cut_at_delistings(security, read_log):
            if series := _checked_series(listing, weekdays, layout, read_log):
                series = _with_kept(series, listing, layout.keep, kept_values)
                found.append(dated_by_end(series, layout, recipe, read_log))
    if sessions:
        found = [on_calendar(series, sessions, read_log) for series in found]
    found = under_each_name(found, read_log)
    benchmark = subject_key(recipe.benchmark or "")
    benchmarks = [series for series in found if subject_key(series.name) == benchmark and len(series.days)]
    if benchmark and not benchmarks:
        raise InputError(f"The benchmark {recipe.benchmark!r} has no values. Name another.")
    others = [series for series in found if subject_key(series.name) != benchmark]
    return Prices(others, join_successive(benchmarks) if benchmarks else None, weekdays, sessions)


def _require_subjects(sources: Sequence[FileOrFrame], offered: list[str], wanted: list[str]) -> None:
    by_key = {subject_key(name): name for name in offered}
    for name in wanted:
        if subject_key(name) not in by_key:
            files = abridged([str(each) if isinstance(each, Path) else "The DataFrame of prices" for each in sources])
            raise InputError(f"{files}: no subject {name!r}. It has {abridged(sorted(by_key.values()), 50)}.")


def _require_kept_columns(frames: list[pd.DataFrame], names: Sequence[str]) -> None:
    for name in names:
        if not any(KEPT + name in frame for frame in frames):
            raise InputError(f"--keep {name}: no file of prices has such a column beside its closes. Correct the name.")


def _ids(frames: list[pd.DataFrame]) -> pd.Categorical | None:
    """Take each line's permanent id out of the frames. It is blank in a file that has none."""
    if not any("id" in frame for frame in frames):
        return None
    blank = pd.Categorical([""])
    return union_categoricals([frame.pop("id") if "id" in frame else blank.repeat(len(frame)) for frame in frames])


def _checked_series(lines: Lines, weekdays: np.ndarray, layout: PriceLayout, read_log: ReadLog) -> Series | None:
    series = make_series(lines, weekdays, read_log)
    missing = ~lines.has_value()
    if series:
        if not layout.values:
            refuse_returns_as_levels(series)
        series = with_opens_checked(with_sign_checked(series, read_log), read_log)
        # Closes with CRSP's returns are neither padded nor in need of adjusting.
        if not lines.columns.keys() >= {"close", "return"}:
            is_adjusted = not lines.columns.keys().isdisjoint(_ADJUSTING_ROLES)
            note_splits(series, is_adjusted, read_log)
            if not layout.keep_unchanged:
                series = without_padding(series, read_log)
        series = replace(with_delisting(series, lines, read_log), subject_id=lines.subject_id)
        series = with_halts(series, lines, layout.keep_unchanged)
        if series.days[-1] == lines.days[-1]:
            missing[-1] = False  # A delisting's line may give a return and no price.
    read_log.leave_out(missing.sum(), "missing value(s)", f"{lines.name} on {lines.days[missing.argmax()]}")
    return series


def _with_kept(series: Series, lines: Lines, names: Sequence[str], values: np.ndarray) -> Series:
    """Return the series with each day's value of the kept columns. `values` ends in None, for a blank."""
    own = np.searchsorted(lines.days, series.days)
    places = {name: np.nan_to_num(lines.column(KEPT + name)[own], nan=-1).astype(int) for name in names}
    return replace(series, kept={name: values[places[name]] for name in names})


def _one_spelling(subjects: pd.Categorical) -> pd.Categorical:
    """Return the subjects with each in its commonest spelling among all the files."""
    sizes = np.bincount(subjects.codes, minlength=len(subjects.categories))
    counts = Counter(dict(zip(subjects.categories, sizes, strict=True)))
    chosen: dict[str, str] = {}
    for name, _ in counts.most_common():
        chosen.setdefault(subject_key(name), name)
    spelled = {name: chosen[subject_key(name)] for name in subjects.categories}
    categories = pd.Index(sorted(chosen.values()))
    codes = categories.get_indexer([spelled[name] for name in subjects.categories]).astype(np.int32)
    return pd.Categorical.from_codes(codes[subjects.codes], categories)
