"""From a table to checked rows: prompts, outcomes and dates."""

import datetime as dt
from pathlib import Path
from string import Formatter
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recall_pipeline.errors import InputError
from recall_pipeline.rows.columns import row_table
from recall_pipeline.rows.labels import Roles, header_scorer, read_outcomes, require_believable_unit
from recall_pipeline.rows.other_columns import OtherColumns, read_other_columns
from recall_pipeline.rows.times import Times, read_times, usual_days_held
from recall_pipeline.rows.totals import drop_total
from recall_pipeline.study.layout import ANSWER_ROLES, Columns, Layout
from recall_pipeline.study.validators import last_day, template_fields
from recall_pipeline.tables.cells import Cells, as_mask, concatenated, distinct, equal_to, texts
from recall_pipeline.tables.dates import END_OF_DAY
from recall_pipeline.tables.file_formats import read_table
from recall_pipeline.tables.table import MAX_ROWS, InputTable, ReadOptions, quoted
from recall_pipeline.tables.zones import ends_of_days_before

MAX_PROMPT_CHARACTERS = 200_000
_CUTOFF_LINE = '{"_cutoff_date": "YYYY-MM-DD"}'
ROW_ROLES = [role for role in Columns.model_fields if role not in ANSWER_ROLES]
_OTHER_NAMES = {"date": ["metadata.date", "metadata.published_at"], "subject": ["metadata.ticker"]}


class RowFile(NamedTuple):
    rows: pd.DataFrame
    others: OtherColumns


def read_rows(source: Path | pd.DataFrame, layout: Layout) -> pd.DataFrame:
    return read_row_file(source, layout).rows


def read_row_file(source: Path | pd.DataFrame, layout: Layout) -> RowFile:
    """Read and check evaluation rows. `earliest` is the date, or the first day that an undated row can have."""
    roles = _open(source, layout, ["target_direction", "return", "date"])
    table = roles.table
    if roles.has("date"):
        drop_total(table, roles.cells("date"))
    later_than = _pop_cutoff_line(table)
    needed = [] if roles.has("return") else ["target_direction"]
    if later_than is None:
        needed.append("date")
    # A column that the study maps must exist, even an optional one.
    _require(roles, [*needed, *(role for role in ROW_ROLES if role != "prompt" and getattr(layout.columns, role))])
    prompts, scored = _prompts(roles)
    masked = texts(roles.cells("masked_prompt"))
    _note_too_long(table, masked, "masked_prompt")
    outcomes = read_outcomes(roles)
    times = read_times(roles, outcomes.is_open)
    days = times.date
    if table.find(["metadata.date"]) and not (table.find([layout.columns.date or "date"]) or roles.has("outcome_date")):
        # In recall_guard's files, the label is the move on the date itself.
        deadlines = np.where(
            equal_to(roles.cells("deadline"), ""), ends_of_days_before(days, layout.timezone), times.deadline
        )
        times = Times(days, days, days + END_OF_DAY, days + END_OF_DAY, deadlines)
    if later_than is None:
        table.note(
            equal_to(roles.cells("date"), ""),
            f"no date. Add one, or begin a JSONL file with {_CUTOFF_LINE}, a day that every undated row is later than.",
        )
    ids = _ids(roles)
    others = read_other_columns(roles, _unused(roles))
    table.raise_problems()
    require_believable_unit(roles, outcomes, usual_days_held(times, layout.horizon))
    first_possible = np.datetime64(later_than + dt.timedelta(days=1), "s") if later_than else days
    rows = row_table(
        {
            "row_id": ids.to_pandas(),
            "prompt": prompts.to_pandas(),
            "text": scored.to_pandas(),
            "target_direction": outcomes.directions,
            "is_open": outcomes.is_open,
            **times._asdict(),
            "earliest": np.where(np.isnat(days), first_possible, days),
            "horizon": np.int16(layout.horizon or 0),
            "subject": texts(roles.cells("subject")).to_pandas(),
            "subject_id": texts(roles.cells("subject_id")).to_pandas(),
            "return": outcomes.returns,
            "tradable_return": outcomes.tradable_returns,
            "masked_prompt": masked.to_pandas(),
            "yes_no": outcomes.yes_no,
        }
    )
    return RowFile(rows, others)


def _unused(roles: Roles) -> list[str]:
    """Return the columns that have no role. Those that a prompt_template draws on are among them."""
    table = roles.table
    # The records have no column of their own for the subject's id, so it is carried into them.
    names = (name for role, role_names in roles.names.items() if role != "subject_id" for name in role_names)
    used = {table.find([name]) for name in (*names, "_cutoff_date")}
    return [name for name in table.header if name not in used]


def read_corpus(path: Path, layout: Layout) -> pd.DataFrame:
    """Read a calibration corpus, which needs only prompts."""
    roles = _open(path, layout, [])
    _pop_cutoff_line(roles.table)
    if roles.table.find(["prompt"]) and _missing_for_prompts(roles):
        roles = Roles(roles.table, Layout(), _names(Layout()))
    _require(roles, [])
    prompts, scored = _prompts(roles)
    roles.table.raise_problems()
    ids = _positions(roles.table)
    return pd.DataFrame({"row_id": ids.to_pandas(), "prompt": prompts.to_pandas(), "text": scored.to_pandas()})


def _names(layout: Layout) -> dict[str, list[str]]:
    return {role: layout.columns.names(role, [role, *_OTHER_NAMES.get(role, [])]) for role in ROW_ROLES}


def _prompt_names(layout: Layout) -> list[str]:
    return template_fields(layout.prompt_template or "") or [layout.columns.prompt or "prompt"]


def _open(source: Path | pd.DataFrame, layout: Layout, roles: list[str]) -> Roles:
    names = _names(layout)
    wanted = ["prompt", *_prompt_names(layout), *(name for role in roles for name in names[role])]
    return Roles(
        read_table(source, ReadOptions(header_scorer(wanted), layout.sheet, layout.encoding, MAX_ROWS)), layout, names
    )


def _missing_for_prompts(roles: Roles) -> list[str]:
    return [name for name in _prompt_names(roles.layout) if not roles.table.find([name])]


def _require(roles: Roles, needed: list[str]) -> None:
    absent = [roles.names[role][0] for role in dict.fromkeys(needed) if not roles.has(role)]
    missing = _missing_for_prompts(roles) + absent
    if not missing:
        return
    hint = ""
    if "target_direction" in missing:
        hint += " A `return` column can stand in for target_direction."
    if "date" in missing:
        hint += f" Undated JSONL rows need a first line {_CUTOFF_LINE}."
    raise roles.missing(missing, hint)


def _pop_cutoff_line(table: InputTable) -> dt.date | None:
    """Remove a first line that holds only a `_cutoff_date`, and return that day."""

    def first(name: str) -> str:
        return texts(table.column(table.find([name]))[:1])[0].as_py()

    value = first("_cutoff_date")
    if not value or first("prompt") or first("target_direction"):
        return None
    try:
        day = last_day(value)
    except ValueError as error:
        raise table.refuse(0, f"_cutoff_date {error}.") from None
    if day > dt.date.today():
        raise table.refuse(0, f"the _cutoff_date {day} is after today. Correct it.")
    if len(table) == 1:
        raise InputError(f"{table.place} has no rows after its _cutoff_date line. Add some.")
    table.keep_rows(np.arange(len(table)) > 0)
    return day


def _filled(table: InputTable, template: str) -> Cells:
    """Fill in the template for each row. Fields are only column names, so a template can't reach into Python."""
    parts = []
    for literal, name, _, _ in Formatter().parse(template):
        parts.append(literal)
        if name is not None:
            parts.append(texts(table.column(name)))
            table.note(equal_to(parts[-1], ""), f"{name!r} is empty, and prompt_template needs it. Fill it in.")
    return pc.utf8_trim_whitespace(concatenated(*parts))


def _note_too_long(table: InputTable, prompts: Cells, name: str) -> None:
    too_long = as_mask(pc.greater(pc.utf8_length(prompts), MAX_PROMPT_CHARACTERS))
    table.note(too_long, f"the {name} is over the limit of {MAX_PROMPT_CHARACTERS:,} characters. Cut it.")


def _prompts(roles: Roles) -> tuple[Cells, Cells]:
    """Return each prompt, and the part of it to score, which is '' for all of it."""
    table, template = roles.table, roles.layout.prompt_template
    prompts = _filled(table, template) if template else texts(roles.cells("prompt"))
    scored = texts(roles.cells("text"))
    empty = equal_to(prompts, "")
    table.note(empty, "the prompt is empty. Fill it in or delete the row.")
    _note_too_long(table, prompts, "prompt")
    outside = np.zeros(len(table), bool)
    if roles.has("text"):
        for start in range(0, len(table), 10_000):
            part = slice(start, start + 10_000)
            pairs = zip(scored[part].to_pylist(), prompts[part].to_pylist(), strict=True)
            outside[part] = [text not in prompt for text, prompt in pairs]
    table.note(outside & ~empty, "`text` must be a part of the prompt. Copy it from there, or rename the column.")
    return prompts, scored


def _positions(table: InputTable) -> Cells:
    return texts(pa.array(np.arange(len(table))))


def _ids(roles: Roles) -> Cells:
    if not roles.has("id"):
        return _positions(roles.table)
    table, given = roles.table, texts(roles.cells("id"))
    ids = pc.if_else(pc.equal(given, ""), _positions(table), given)
    _, firsts, places = np.unique(distinct(ids)[1], return_index=True, return_inverse=True)
    table.note(
        firsts[places] != np.arange(len(table)),
        lambda row: (
            f"duplicate id {quoted(ids, row)}, first on {table.unit} {table.numbers[firsts[places[row]]]}. "
            "Give each row its own id."
        ),
    )
    return ids
