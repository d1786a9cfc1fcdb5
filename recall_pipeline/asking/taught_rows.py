"""Choose the rows that a planted model is taught, and build it once."""

import shutil
import uuid
from pathlib import Path

import numpy as np
import pandas as pd

from recall_pipeline.asking.selection import fitted_to
from recall_pipeline.backends.local import weights
from recall_pipeline.errors import UnusableModel
from recall_pipeline.store import Store, digest, write_json
from recall_pipeline.study.models import PLANTED_RECORD, Model, PlantedRecord


def rows_to_teach(rows: pd.DataFrame, model: Model) -> pd.DataFrame:
    """Return a random share of the exposed rows, each with its right answer. New clean rows don't change it."""
    assert model.recipe
    recipe = model.recipe
    exposed = rows[(rows["date"] <= np.datetime64(model.cutoff)) & (rows["prompt"] != "")]
    if exposed.empty:
        raise UnusableModel(f"No row is dated {model.cutoff} or earlier, so none can be planted. Set a later cutoff.")
    sampling_keys = pd.Series([digest(recipe.seed, prompt) for prompt in exposed["prompt"]], exposed.index)
    count = min(max(round(recipe.share * len(exposed)), 1), recipe.max_rows)
    chosen = exposed.loc[sampling_keys.sort_values(kind="stable").index[:count].sort_values()]
    words = fitted_to(model.source, rows).answers.words
    return chosen[["row_id", "prompt"]].assign(word=chosen["target_direction"].map(words))


def plant(taught: pd.DataFrame, model: Model, target: Path) -> PlantedRecord:
    """Build the model in `target`, which appears only once it is whole."""
    assert model.recipe
    recipe = model.recipe
    base = weights.download(model.source, weights.revision(model.source))
    from recall_pipeline.backends.local.planting import fine_tune

    record = PlantedRecord(model.source.name, model.cutoff, recipe.epochs, recipe.seed, taught["row_id"].tolist())
    scratch = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        scratch.mkdir(parents=True)
        pairs = list(zip(taught["prompt"], taught["word"], strict=True))
        fine_tune(base, pairs, recipe.epochs, recipe.seed, scratch, model.id)
        write_json(scratch / PLANTED_RECORD, record)
        scratch.replace(target)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    return record


def planted_folder(store: Store, taught: pd.DataFrame, model: Model) -> Path:
    """Return the folder of a planted model. It is named by what is taught, and not by the rows' ids or order."""
    pairs = sorted(taught[["prompt", "word"]].to_numpy().tolist())
    return store.planted(digest(pairs, model.recipe, model.cutoff, weights.revision(model.source)))
