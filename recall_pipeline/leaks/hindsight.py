"""Search a study's prompts for hindsight, and say what was found."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa

from recall_pipeline.leaks.findings import EXAMPLES, REMEDY, Hindsight, Leak, LeakyRow, described, excerpt
from recall_pipeline.leaks.movement_words import first_word, words_of_own_move
from recall_pipeline.leaks.stated_outcomes import stated_outcomes
from recall_pipeline.metrics.panel import Panel
from recall_pipeline.rows.inputs import Inputs
from recall_pipeline.tables.cells import column_key, texts

# A large study is searched in a sample of its rows with about so many characters, for words and for numbers.
_CHARACTERS_FOR_WORDS, _CHARACTERS_FOR_NUMBERS = 30_000_000, 2_000_000
_SMALLEST_SAMPLE = 1_000
# Not "text", which may hold a reply. A skilled model's replies do follow the outcomes.
_PROMPT_COLUMNS = ("prompt", "headline", "headlines", "news")


def _sample(lengths: np.ndarray, characters: int) -> np.ndarray:
    """Return the positions of the rows with a prompt, or of a seeded sample if they have more than `characters`."""
    rows = np.flatnonzero(lengths)
    size = max(int(len(rows) * characters / lengths.sum()), _SMALLEST_SAMPLE)
    return rows if size >= len(rows) else np.sort(np.random.default_rng(0).choice(rows, size, replace=False))


def _example(row: pd.Series, position: int) -> LeakyRow:
    outcome = None if math.isnan(row["return"]) else float(row["return"])
    return LeakyRow(row["row_id"], excerpt(row["prompt"], position), int(row["target_direction"]), outcome)


def _leak_in_words(rows: pd.DataFrame, panel: Panel, sample: np.ndarray) -> Leak | None:
    found = words_of_own_move(panel, sample, pa.array(rows["prompt"].iloc[sample]))
    if found is None:
        return None
    evidence = (
        f'In {len(found.rows):,} prompts, words such as "soared" and "fell" follow the row\'s own outcome, with a rank '
        f"correlation of {found.own:.2f}"
    )
    if found.previous is not None:
        evidence += f", against {found.previous:.2f} for the move before it, which honest news would describe"
    examples = [rows.iloc[row] for row in found.rows[:EXAMPLES]]
    return Leak(f"{evidence}.", [_example(row, first_word(row["prompt"], row["target_direction"])) for row in examples])


def _leak_in_numbers(rows: pd.DataFrame, panel: Panel, sample: np.ndarray) -> Leak | None:
    found = stated_outcomes(panel, sample, rows["prompt"].iloc[sample].tolist())
    if found is None:
        return None
    evidence = (
        f"Of {len(sample):,} prompts, {len(found.rows):,} hold their own outcome as {found.kind}, where chance would "
        f"give about {found.expected:,.0f}."
    )
    # A large move is the least likely to match by chance.
    largest = np.argsort(-np.abs(panel.returns[found.rows]), kind="stable")[:EXAMPLES]
    return Leak(evidence, [_example(rows.iloc[found.rows[n]], int(found.positions[n])) for n in largest])


def find_hindsight(rows: pd.DataFrame) -> Hindsight:
    """Return the signs that the prompts of these resolved rows know their own outcomes, in numbers or in words."""
    lengths = rows["prompt"].str.len().to_numpy(int)
    if not lengths.any():
        return Hindsight()
    panel = Panel.of(rows)
    leaks = [
        _leak_in_numbers(rows, panel, _sample(lengths, _CHARACTERS_FOR_NUMBERS)),
        _leak_in_words(rows, panel, _sample(lengths, _CHARACTERS_FOR_WORDS)),
    ]
    return Hindsight(True, [leak for leak in leaks if leak])


def _imported_prompts(inputs: Inputs) -> Iterator[pd.Series]:
    """Yield the prompts that each imported model's own file gives for the rows, unless they repeat the last model's."""
    last = None
    for part in inputs.carried:
        names = [name for name in part.table.column_names if column_key(name) in _PROMPT_COLUMNS]
        if names:
            given = texts(part.table[names[0]].take(part.lines)).to_pandas().set_axis(part.rows)
            prompts = given[~given.index.duplicated()].reindex(inputs.rows.index, fill_value="")
            if last is None or not prompts.equals(last):
                yield prompts
            last = prompts


def hindsight_in(inputs: Inputs) -> Hindsight:
    """Return the leaks in a study's prompts. Where its rows have none, those in its files of answers are searched."""
    found = find_hindsight(inputs.rows)
    if not found.searched:
        for prompts in _imported_prompts(inputs):
            own = find_hindsight(inputs.rows.assign(prompt=prompts))
            found = own if own.searched else found
            if found.leaks:
                break
    return found


def warning_lines(hindsight: Hindsight) -> list[str]:
    """Return what `rows`, `check` and `run` print about leaks before any model is called. Honest rows give nothing."""
    if not hindsight.leaks:
        return []
    lines = ["leaky-rows: the prompts seem to know their own outcomes, so no model will be recommended on these rows."]
    for leak in hindsight.leaks:
        lines += [f"  {leak.evidence}", *(f"    {described(example)}" for example in leak.examples)]
    return [*lines, f"  {REMEDY}"]
