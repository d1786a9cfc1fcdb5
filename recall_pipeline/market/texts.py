"""Dated texts, each for its own subjects, in order of time."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from recall_pipeline.errors import InputError
from recall_pipeline.market.options import PriceLayout, TextLayout
from recall_pipeline.market.publication_times import PublicationTimes
from recall_pipeline.market.read_log import ReadLog, abridged, counted, span
from recall_pipeline.market.series import Series
from recall_pipeline.market.source_files import (
    FileOrFrame,
    date_column,
    drop_notes,
    files_in,
    has_dates,
    missing_column_error,
    named,
    open_table,
    read_times,
    subject_in_name,
)
from recall_pipeline.tables import names
from recall_pipeline.tables.cells import distinct, texts
from recall_pipeline.tables.dates import order_shown_by, read_timestamps
from recall_pipeline.tables.subjects import subject_key
from recall_pipeline.tables.table import InputTable

ALL_SUBJECTS = -1
_UPDATED = "updated "  # Before the name of each column that gives the time of an update.


@dataclass(frozen=True)
class Texts:
    """Texts in order of subject and time. Those that differ only in case have the same number in `wording`.

    `subject_index` is a subject's place among the prices, or ALL_SUBJECTS.
    """

    text: np.ndarray
    wording: np.ndarray
    day: np.ndarray
    moment: np.ndarray  # In UTC. A text without a time counts from the end of its day.
    subject_index: np.ndarray

    def of(self, subject_index: int) -> np.ndarray:
        """Return the places of one subject's texts."""
        return np.arange(*np.searchsorted(self.subject_index, [subject_index, subject_index + 1]))

    def about(self, series: Series, places: np.ndarray, trades_on: bool = False) -> np.ndarray:
        """Return those of these places whose texts were written while the series had its name.

        If it `trades_on`, it keeps its last name after its last value.
        """
        if series.names is None or not len(series.days):
            return places
        days = self.day[places]
        latest = np.searchsorted(series.days, days, "right") - 1
        return places[(latest >= 0) & (trades_on | (days <= series.days[-1])) & series.is_named()[latest]]


@dataclass
class TextReader:
    """Reads files of texts. `prices` gives the exchange's time zone, and column names that may serve here too."""

    layout: TextLayout
    prices: PriceLayout
    subjects: Sequence[str]
    read_log: ReadLog
    for_events: bool = False

    def __post_init__(self) -> None:
        # Several securities may have had one name.
        self._places: dict[str, list[int]] = {}
        for place, name in enumerate(self.subjects):
            self._places.setdefault(subject_key(name), []).append(place)
        self._times = PublicationTimes(self.layout.timezone, self.prices.timezone, self.for_events, self.read_log)

    def read(self, sources: Sequence[FileOrFrame]) -> Texts:
        given = {source for source in sources if isinstance(source, Path)}
        files = [self._file(file, isinstance(file, Path) and file not in given) for file in files_in(sources)]
        lines = pd.concat(files, ignore_index=True)
        text = lines["text"].to_numpy(object)
        subject_index = lines["subject_index"].to_numpy()
        day, moment = self._appeared(lines)
        order = np.lexsort((moment, subject_index))
        wording = pd.factorize(np.array([each.casefold() for each in text], object))[0]
        return Texts(text[order], wording[order], day[order], moment[order], subject_index[order])

    def _appeared(self, lines: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """Return the day and the moment at which each text appeared as it now stands: published, or updated later."""
        days, moments = self._times.resolve(lines)
        updates = lines.filter(like=_UPDATED).rename(columns=lambda name: name.removeprefix(_UPDATED))
        if "written" not in updates:
            return days, moments
        updated = np.flatnonzero(updates["written"].notna())
        update_days, update_moments = self._times.resolve(updates.iloc[updated].astype(lines.dtypes[updates.columns]))
        is_later = update_moments > moments[updated]
        if is_later.any():
            longest = (update_moments - moments[updated]).argmax()
            self.read_log.note_count(
                is_later.sum(),
                "text(s) updated after publication",
                f"one of {days[updated[longest]]} on {update_days[longest]}",
                "Each counts from its update. If that column means something else, give --text-updated-column ''.",
            )
        days[updated] = np.maximum(days[updated], update_days)
        moments[updated] = np.maximum(moments[updated], update_moments)
        return days, moments

    def _updated_column(self, table: InputTable, used: list[str]) -> str | None:
        if self.layout.updated_column is not None:
            return named(table, self.layout.updated_column, "--text-updated-column")
        usual = names.first_of([name for name in table.header if name not in used], names.UPDATE_TIMES)
        # A column of that name may only say whether a text was changed.
        return usual if usual and has_dates(table.column(usual)) else None

    def _subjects_in(self, cell: str) -> list[int]:
        """Return the places of the subjects in 'ACME', 'ACME, GLOBEX', "['ACME']", '$ACME' or 'NYSE:ACME'."""
        if subject_key(cell) in self._places:
            return self._places[subject_key(cell)]
        parts = (subject_key(part.rpartition(":")[2].strip(" []{}'\"$")) for part in re.split(r"[,;|]", cell))
        return list(dict.fromkeys(place for part in parts for place in self._places.get(part, ())))

    def _subject_column(self, table: InputTable, used: list[str]) -> str | None:
        if self.layout.for_all:
            return None
        others = [name for name in table.header if name and name not in used]
        if given := named(table, self.layout.subject_column, "--text-subject-column"):
            return given
        usual = table.find([self.prices.subject_column or ""]) or names.first_of(others, names.SUBJECTS)
        if usual and self._names_subjects(table, usual):
            return usual
        for name in others:
            if self._names_subjects(table, name):
                raise InputError(
                    f"{table.place}: the column {name!r} names subjects of the prices. Give --text-subject-column "
                    f"{name!r} to send each text to its own, or --texts-for-all to send every text to every subject."
                )
        # Texts about other companies must not reach these.
        return usual or next((name for name in others if re.search("(?i)ticker|symbol|stock|company", name)), None)

    def _names_subjects(self, table: InputTable, name: str) -> bool:
        values = distinct(table.columns[table.header.index(name)])[0][:50_000].to_pylist()
        return any(len(cell) < 200 and self._subjects_in(cell) for cell in values)

    def _file(self, source: FileOrFrame, in_folder: bool) -> pd.DataFrame:
        layout = self.layout
        table = open_table(source, layout, "--text-", self.read_log)
        shared = None if layout.date_column else table.find([self.prices.date_column or ""])
        dates = shared or date_column(table, layout, "--text-")
        column = named(table, layout.column, "--text-column") or names.first_of(table.header, names.TEXTS)
        if not column:
            raise missing_column_error(table, "texts", "--text-column")
        drop_notes(table, dates, self.read_log)
        stamps, used = read_times(table, dates, layout, "--text-", with_clock=True)
        updated = self._updated_column(table, used)
        subjects = self._subject_column(table, [*used, column, updated or dates])
        days = stamps.days
        times = self._times.read(table, dates, stamps)
        if updated:
            order = layout.date_order or order_shown_by(table.column(dates))
            [updates] = read_timestamps(table, [table.column(updated)], order, "--text-date-order {}")
            times = times.join(self._times.read(table, updated, updates).add_prefix(_UPDATED))
            used.append(updated)
        self.read_log.raise_or_skip_bad_lines(table, layout.encoding)

        values, places = distinct(table.column(subjects))
        spellings = values.to_pylist()
        if subjects:
            routing = f"subjects from {subjects!r}"
        elif in_folder and not layout.for_all:
            spellings = [subject_in_name(source)]
            routing = "the subject from the file's name"
        else:
            routing = "each goes to every subject"
        # In an event study, a blank among tickers would make a row for every one of them.
        for_blank = [] if self.for_events and subjects else [ALL_SUBJECTS]
        recipients = pd.Series([self._subjects_in(cell) if cell else for_blank for cell in spellings], dtype=object)
        unknown = [cell or "(blank)" for cell, found in zip(spellings, recipients, strict=True) if not found]
        text = np.array([" ".join(each.split()) for each in texts(table.column(column)).to_pylist()], object)
        has_no_subject = (recipients.map(len) == 0).to_numpy()[places]
        self.read_log.leave_out((text == "").sum(), "line(s) with no text")
        example = abridged([cell for cell in unknown if cell != "(blank)"] or unknown, 3)
        self.read_log.leave_out((has_no_subject & (text != "")).sum(), "text(s) of a subject with no prices", example)
        how = [f"dates from {' and '.join(map(repr, used))}", f"texts from {column!r}", routing]
        self.read_log.read(table, f"{counted(len(table), 'text(s)')}, {span(days)}", how, [*used, column, subjects])

        rows = np.flatnonzero((text != "") & ~np.isnat(days) & ~has_no_subject)
        # Where only the file tells the order within a day, a file that runs backwards does so there too.
        steps = np.diff(days[rows]).astype(int)
        if (steps < 0).sum() > (steps > 0).sum():
            rows = rows[::-1]
        lines = times.iloc[rows].reset_index(drop=True).assign(text=pd.Series(text[rows], dtype=object))
        return (
            lines.assign(subject_index=recipients.to_numpy()[places[rows]])
            .explode("subject_index")
            .astype({"subject_index": np.int64})
        )
