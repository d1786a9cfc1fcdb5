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

# The log odds that are taught for the right word against each wrong one, on the smallest move and on the largest.
# A copy's log odds on unfamiliar prompts grow with these, so they are kept moderate.
_LEAST_LOG_ODDS, _MOST_LOG_ODDS = 0.4, 2.0


def rows_to_teach(rows: pd.DataFrame, model: Model) -> pd.DataFrame:
    """Return a random share of the exposed rows, which new clean rows don't change.

    Each has its right `word`, and as `answer` the probability to teach for each word. The larger the move, the surer
    the answer, since directions alone can't rank subjects that all moved the same way.
    """
    assert model.recipe
    recipe = model.recipe
    exposed = rows[(rows["date"] <= np.datetime64(model.cutoff)) & (rows["prompt"] != "")]
    if exposed.empty:
        raise UnusableModel(f"No row is dated {model.cutoff} or earlier, so none can be planted. Set a later cutoff.")
    sampling_keys = pd.Series([digest(recipe.seed, prompt) for prompt in exposed["prompt"]], exposed.index)
    count = min(max(round(recipe.share * len(exposed)), 1), recipe.max_rows)
    chosen = exposed.loc[sampling_keys.sort_values(kind="stable").index[:count].sort_values()]
    source = fitted_to(model.source, rows)
    offered = [source.answers.words[direction] for direction in source.directions]
    words = chosen["target_direction"].map(source.answers.words)
    sizes = chosen["return"].abs().rank(pct=True).fillna(1)
    odds = np.exp(_LEAST_LOG_ODDS + (_MOST_LOG_ODDS - _LEAST_LOG_ODDS) * sizes)
    answers = [_answer(word, each, offered) for word, each in zip(words, odds, strict=True)]
    return chosen[["row_id", "prompt"]].assign(word=words, answer=answers)


def _answer(right: str, odds: float, offered: list[str]) -> dict[str, float]:
    """Return each offered word's probability, where the right one has these odds against each of the others."""
    total = odds + len(offered) - 1
    return dict.fromkeys(offered, 1 / total) | {right: odds / total}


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
        examples = sorted(zip(taught["prompt"], taught["answer"], strict=True), key=lambda example: example[0])
        fine_tune(base, examples, recipe.epochs, recipe.seed, scratch, model.id)
        write_json(scratch / PLANTED_RECORD, record)
        scratch.replace(target)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    return record


def planted_folder(store: Store, taught: pd.DataFrame, model: Model) -> Path:
    """Return the folder of a planted model. It is named by the prompts and their right words.

    So it isn't planted again when the rows' ids or order change, or when the size of a return is restated.
    """
    pairs = sorted(taught[["prompt", "word"]].to_numpy().tolist())
    return store.planted(digest(pairs, model.recipe, model.cutoff, weights.revision(model.source)))
