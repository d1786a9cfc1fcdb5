"""Prompts as bags of words, for the checks that use no language model."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from recall_pipeline.tables.date_words import without_dates

_LATER_DIGITS = re.compile(r"(?<=\d)[\d.,]+")


def bag_of_words(texts: Iterable[str], whole_numbers: bool) -> Any:
    """Return a sparse matrix of each text's hashed and normalised word counts, with dates left out.

    With `whole_numbers` a number is kept intact, and without it a number is cut to its sign and first digit. Empty
    columns are dropped, so the matrices of two calls can't be compared.
    """
    from sklearn.feature_extraction.text import HashingVectorizer

    kept: Iterable[str] = (without_dates(text, " ") for text in texts)
    if not whole_numbers:
        kept = (_LATER_DIGITS.sub("", text) for text in kept)
    counts = HashingVectorizer(n_features=2**16, token_pattern=r"[-+]?\w+", alternate_sign=False).transform(kept)
    return counts[:, np.unique(counts.indices)] if counts.nnz else counts[:, :1]  # Unused columns slow every fit.
