"""Judge from a few dozen replies whether a model is worth asking the rest."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from recall_pipeline.backends.protocol import Prediction
from recall_pipeline.metrics.backtest import Backtest
from recall_pipeline.text import printable

MIN_PARSE_RATE = 0.8
# A model is ranked only if 80% of its replies can be read. One that could be is stopped less than once in 100,000.
SAMPLE_ROWS = 40
FEWEST_READABLE = 20
_CHARACTERS_SHOWN = 200


def sample_of(questions: pd.DataFrame) -> pd.DataFrame:
    """Return the forecasts to ask first, or none if the study has no more than that.

    They are chosen by their hashes, so they span all dates and new rows seldom change them.
    """
    for arm in ("forecast", "masked"):
        forecasts = questions[(questions["arm"] == arm) & questions["answers"]].drop_duplicates("question")
        if len(forecasts) > SAMPLE_ROWS:
            return forecasts.nsmallest(SAMPLE_ROWS, "question")
    return questions.head(0)


def is_readable(predictions: Sequence[Prediction]) -> bool:
    return sum(prediction.signal is not None for prediction in predictions) >= FEWEST_READABLE


def why_unreadable(predictions: Sequence[Prediction]) -> str | None:
    """Return why too many replies can't be read, with one of them, or None.

    A request that the server refused, or that isn't made yet, doesn't count.
    """
    unread = [each for each in predictions if each.status == "replied" and each.signal is None]
    if len(unread) <= SAMPLE_ROWS - FEWEST_READABLE:
        return None
    problem, _ = Counter(prediction.problem for prediction in unread).most_common(1)[0]
    reply = next(prediction.content for prediction in unread if prediction.problem == problem).strip()
    shown = reply if len(reply) <= _CHARACTERS_SHOWN else f"{reply[:_CHARACTERS_SHOWN]}..."
    example = f', such as "{printable(shown)}"' if shown else ""
    return f"{len(unread)} of its first {SAMPLE_ROWS} replies can't be read ({problem}){example}"


def why_live_only(answers: pd.DataFrame, is_stated: bool) -> str | None:
    """Return why only the live answers of a model with this table are clean, or None if its cutoff holds."""
    if is_stated:
        return 'its cutoff is "live"'
    cited = int(answers["cites_web"].sum())
    return f"{cited} of its replies cite the web" if cited else None


def why_barred(forecasts: Backtest, is_imported: bool = False) -> str | None:
    """Return why a model with these forecasts may not be ranked, or None if it may."""
    # A blank in the user's own file is no fault of reading.
    if not is_imported and is_unreadable(forecasts):
        return f"it answered {parse_rate(forecasts):.0%} of the rows, and needs {MIN_PARSE_RATE:.0%}"
    return None


def parse_rate(forecasts: Backtest) -> float | None:
    """Return the share of the rows asked that have an answer, or None if none was asked."""
    return float((~np.isnan(forecasts.signal[forecasts.asked])).mean()) if forecasts.asked.any() else None


def coverage(forecasts: Backtest) -> float | None:
    """Return the share of the rows asked that have a position, or None if none was asked."""
    return float((np.abs(forecasts.signal[forecasts.asked]) > 0).mean()) if forecasts.asked.any() else None


def is_unreadable(forecasts: Backtest) -> bool:
    rate = parse_rate(forecasts)
    return rate is not None and rate < MIN_PARSE_RATE
