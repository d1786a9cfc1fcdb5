"""One subject, however it is spelled."""

import re
import unicodedata
from collections.abc import Callable

import numpy as np
import pandas as pd

from recall_pipeline.tables.cells import Cells, distinct

_INVISIBLE = re.compile(r"[\x00\u200b\ufeff]")


def subject_key(name: str) -> str:
    """Return a key under which 'Acme Inc.' and 'ACME inc' are one subject.

    Taken for two, each of the two series would skip the other's dates.
    """
    visible = _INVISIBLE.sub("", unicodedata.normalize("NFKC", name))
    return " ".join(visible.casefold().split()).rstrip(".")


def subject_keys(subjects: pd.Series) -> pd.Series:
    """Return `subject_key` of each subject."""
    places, names = subjects.factorize()
    return pd.Series(pd.Index(list(map(subject_key, names)), "str")[places], subjects.index, name=subjects.name)


def subject_numbers(subjects: pd.Series) -> np.ndarray:
    """Return a number from 1 for each subject, in order of name and the same for all its spellings. A blank has 0."""
    places, names = subjects.where(subjects != "").factorize(sort=True)
    numbers = pd.factorize(np.array([subject_key(name) for name in names], object))[0] + 1
    return np.r_[numbers, 0][places]


def unify_spellings(cells: Cells, key: Callable[[str], str] = subject_key) -> pd.Categorical:
    """Return each name in its commonest spelling. The categories are sorted, and all occur."""
    values, places = distinct(cells)
    names, counts = values.to_pylist(), np.bincount(places, minlength=len(values))
    chosen: dict[str, str] = {}
    for place in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]:
        chosen.setdefault(key(names[place]), names[place])
    categories = pd.Index(sorted(chosen.values()))
    codes = categories.get_indexer([chosen.get(key(name), "") for name in names]).astype(np.int32)
    return pd.Categorical.from_codes(codes[places], categories)
