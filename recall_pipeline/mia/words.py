"""Prompts as bags of words, for the checks that use no language model."""

import re
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recall_pipeline.tables.date_words import all_without_dates

_LATER_DIGITS = re.compile(r"(?<=\d)[\d.,]+")


def bag_of_words(texts: pd.Series, whole_numbers: bool) -> Any:
    """Return a sparse matrix of each text's hashed and normalised word counts, with dates left out.

    With `whole_numbers` a number is kept intact, and without it a number is cut to its sign and first digit. Empty
    columns are dropped, so the matrices of two calls can't be compared.
    """
    from scipy import sparse
    from sklearn.feature_extraction.text import HashingVectorizer
    from sklearn.preprocessing import normalize

    # No word holds a space, so each distinct piece between spaces is analysed once, and its counts are added up.
    in_one_piece = pa.chunked_array(pa.array(texts, pa.large_string())).combine_chunks()
    split = pc.ascii_split_whitespace(all_without_dates(in_one_piece, " "))
    encoded = split.flatten().dictionary_encode()
    pieces = encoded.dictionary.to_pylist()
    if not whole_numbers:
        pieces = [_LATER_DIGITS.sub("", piece) for piece in pieces]
    vectorizer = HashingVectorizer(n_features=2**16, token_pattern=r"[-+]?\w+", alternate_sign=False, norm=None)
    uses = (np.ones(len(encoded)), encoded.indices.to_numpy(), split.offsets.to_numpy())
    counts = sparse.csr_matrix(uses, (len(split), len(pieces))) @ vectorizer.transform(pieces)
    counts = normalize(counts.sorted_indices())
    return counts[:, np.unique(counts.indices)] if counts.nnz else counts[:, :1]  # Unused columns slow every fit.
