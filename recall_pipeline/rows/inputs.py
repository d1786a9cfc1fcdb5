"""Read and check every file that a study names, before any model is called."""

import datetime as dt
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from recall_pipeline.errors import InputError
from recall_pipeline.rows.advice import (
    advise_on_rows,
    on_absurd_returns,
    on_an_unused_subject,
    on_copied_returns,
    on_open_rows,
    on_repeated_lines,
    on_survivors,
)
from recall_pipeline.rows.carried import ALL_MODELS, CarriedLines
from recall_pipeline.rows.columns import OUTCOME_COLUMNS
from recall_pipeline.rows.exposures import PlacedColumns, exposures_of
from recall_pipeline.rows.ids import positions_of
from recall_pipeline.rows.imported.imported_answers import imported_answers, imported_cutoffs, is_line_of
from recall_pipeline.rows.imported.imported_rows import with_imported
from recall_pipeline.rows.imported.predictions import AnswerFile, read_answer_file
from recall_pipeline.rows.reader import RowFile, read_corpus, read_row_file
from recall_pipeline.rows.sampling import trial_sample
from recall_pipeline.store import digest
from recall_pipeline.study.layout import Layout
from recall_pipeline.study.models import UNSETTLED, answer_files
from recall_pipeline.study.study import Study


@dataclass(frozen=True)
class Inputs:
    """`rows` have an outcome, and `open_rows` have none yet.

    `imported` and `imported_open` have the answers to them of the models with `predictions`. `cutoffs` are those that
    their files state, and `live_only` lists the ones that are judged on their live answers alone. `exposures` has the
    factors and the group of each of `rows`, and `carried` the files' other columns.
    """

    rows: pd.DataFrame
    open_rows: pd.DataFrame
    imported: pd.DataFrame
    imported_open: pd.DataFrame
    cutoffs: dict[str, dt.date]
    live_only: list[str]
    exposures: pd.DataFrame
    carried: list[CarriedLines]
    advice: list[str]


@dataclass(frozen=True)
class RowNotes:
    cutoffs: dict[str, dt.date]
    advice: list[str]
    live_only: list[str] = field(default_factory=list)


def layout_of(study: Study) -> Layout:
    return Layout.model_construct(**{name: getattr(study.settings, name) for name in Layout.model_fields})


def inputs_digest(study: Study) -> str:
    """Return a hash of everything that `read_inputs` depends on."""
    hashes = {study.file(name): file_hash for name, file_hash in study.input_hashes.items()}
    imported = []
    for model_id, path in answer_files(study.models).items():
        model = study.models[model_id]
        imported.append((model_id, model.source.name, hashes[path], model.stated, model.cutoff == UNSETTLED))
    trial = None
    if study.limit:
        trial = (study.limit, sorted(model.cutoff for model in study.models.values()))
    return digest(study.input_hashes.get(study.settings.rows or ""), layout_of(study), imported, trial)


def _placed_columns(
    row_file: RowFile | None, files: dict[Path, AnswerFile], positions: dict[Path, np.ndarray]
) -> list[PlacedColumns]:
    placed = [PlacedColumns(row_file.others, np.arange(len(row_file.rows)))] if row_file else []
    for path, file in files.items():
        placed.append(PlacedColumns(file.others, positions[path][: len(file.others.numbers)]))
    return placed


def _carried(
    study: Study, row_file: RowFile | None, files: dict[Path, AnswerFile], positions: dict[Path, np.ndarray]
) -> Iterator[CarriedLines]:
    if row_file and row_file.others.carried.num_columns:
        every = np.arange(len(row_file.rows), dtype=np.int32)
        yield CarriedLines(ALL_MODELS, row_file.others.carried, every, every)
    for model_id, path in answer_files(study.models).items():
        lines, table = files[path].lines, files[path].others.carried
        if table.num_columns:
            own = np.flatnonzero(is_line_of(study.models[model_id], path, lines))
            arms = lines["arm"].cat.codes.to_numpy()[own]
            # A file with a column for each model has been gone through once for each.
            yield CarriedLines.of_answers(model_id, table, own % len(table), positions[path][own], arms)


def _combine(study: Study, row_file: RowFile | None, files: dict[Path, AnswerFile]) -> Inputs:
    lines = {path: file.lines for path, file in files.items()}
    rows, positions = with_imported(row_file.rows if row_file else None, lines, bool(study.settings.columns.id))
    cutoffs, live_only = imported_cutoffs(study, files)
    exposures = exposures_of(_placed_columns(row_file, files, positions), len(rows), study.settings)
    advice = on_open_rows(rows) + on_absurd_returns(rows) + on_copied_returns(rows)
    advice += on_survivors(rows["subject_id"].where(rows["subject_id"] != "", rows["subject"]), rows["date"].to_numpy())
    if row_file:
        advice += on_an_unused_subject(row_file.rows, row_file.others.carried.column_names)
    for path in files:
        advice += on_repeated_lines(path.name, lines[path], positions[path], rows)
    for model_id in live_only:
        if "answered_at" not in lines[answer_files(study.models)[model_id]]:
            advice.append(f"{model_id} is judged on its live answers alone, and has none. Add a column `answered_at`.")
    is_open = rows.pop("is_open").to_numpy()
    return Inputs(
        rows=rows[~is_open].reset_index(drop=True),
        open_rows=rows[is_open].drop(columns=OUTCOME_COLUMNS),
        imported=imported_answers(study, rows, files, positions, ~is_open),
        imported_open=imported_answers(study, rows, files, positions, is_open),
        cutoffs=cutoffs,
        live_only=live_only,
        exposures=exposures[~is_open].reset_index(drop=True),
        carried=[part.among(~is_open) for part in _carried(study, row_file, files, positions)],
        advice=advice,
    )


def checked_inputs(study: Study, files: dict[Path, AnswerFile] | None = None, needs_outcomes: bool = True) -> Inputs:
    """Return the study's inputs, after checking its corpora and its `rank_by` too. `files` is emptied.

    Without `needs_outcomes`, all the rows may be open, as on the first day of a forward test.
    """
    inputs = read_inputs(study, files=files)
    if files:
        files.clear()  # They may be large.
    if needs_outcomes:
        require_outcomes(study, inputs.rows)
    if len(inputs.rows):
        require_what_is_ranked_by(study, inputs.rows)
    for key in ("is_memorized", "oos_control"):
        corpus(study, inputs.rows.head(0), key)
    return inputs


def read_inputs(study: Study, given: pd.DataFrame | None = None, files: dict[Path, AnswerFile] | None = None) -> Inputs:
    """Read the study's rows and imported answers. All the rows may be open.

    `given` takes the place of the study's file of rows, and `files` holds files of answers that are already read.
    """
    layout = layout_of(study)
    paths = answer_files(study.models)
    source = given
    if source is None and study.settings.rows:
        source = study.file(study.settings.rows)
    are_all_imported = bool(paths) and len(paths) == len(study.models)
    if source is None and not are_all_imported:
        raise InputError(f"{study.path}: `rows` is missing. Add it.")
    files = dict(files or {})
    for path in paths.values():
        if path not in files:
            files[path] = read_answer_file(path, layout)
    inputs = _combine(study, None if source is None else read_row_file(source, layout), files)
    if inputs.rows.empty:
        return inputs
    if study.limit:
        inputs = _trial(study, inputs, study.limit)
    return replace(inputs, advice=inputs.advice + advise_on_rows(inputs.rows))


def _trial(study: Study, inputs: Inputs, limit: int) -> Inputs:
    cutoffs = [inputs.cutoffs.get(model_id, model.cutoff) for model_id, model in study.models.items()]
    rows = trial_sample(inputs.rows, cutoffs, limit)
    imported = inputs.imported[positions_of(inputs.imported["row_id"], rows["row_id"]) >= 0]
    is_kept = positions_of(inputs.rows["row_id"], rows["row_id"]) >= 0
    exposures = inputs.exposures[is_kept].reset_index(drop=True)
    carried = [part.among(is_kept) for part in inputs.carried]
    return replace(inputs, rows=rows, imported=imported, exposures=exposures, carried=carried)


def require_outcomes(study: Study, rows: pd.DataFrame) -> None:
    """Raise an error if there is no row with an outcome, without which nothing can be scored."""
    if rows.empty:
        place = study.file(study.settings.rows) if study.settings.rows else None
        place = place or next(iter(answer_files(study.models).values()), None)
        raise InputError(
            f"{place or 'The DataFrame'}: no row has an outcome yet. Fill in `return` or `target_direction`. "
            "Until then, `recall-pipeline forecast` can ask the open rows."
        )


def corpus(study: Study, rows: pd.DataFrame, key: str) -> pd.DataFrame:
    """Return the user's own file under this key, or else the rows, which each model splits at its cutoff."""
    columns = ["row_id", "prompt", "text"]
    if name := getattr(study.settings, key):
        own = read_corpus(study.file(name), layout_of(study))[columns].iloc[: study.limit]
        return own.assign(arm=key, date=np.datetime64("NaT", "s"))
    return rows.loc[rows["prompt"] != "", [*columns, "date"]].assign(arm="forecast")


def require_what_is_ranked_by(study: Study, rows: pd.DataFrame) -> None:
    if study.settings.rank_by == "sharpe" and (rows["return"].isna() | rows["date"].isna()).all():
        raise InputError(f'{study.path}: rank_by = "sharpe" needs dated rows with a `return`. Add it, or rank by "ic".')
