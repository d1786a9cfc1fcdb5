"""Each subject's earlier returns, as they were known at each entry. Reversal and momentum are made of these."""

import numpy as np

from recall_pipeline.metrics.panel import Panel

LAST = "the last return"
# In days. Whole weeks hold equally many trading days, and these hold one and twelve monthly returns.
SPANS = {"the past week": 7, "the past month": 28, "the past year": 364}
_SECONDS_A_DAY = 86_400
# A span is of use if this share of the rows has a return in it, and it differs from the shorter span on as many.
_LEAST_SHARE = 0.2


def known_returns(panel: Panel) -> dict[str, np.ndarray]:
    """Return, by span, the mean return of each row's subject over that span before its entry, or NaN for none.

    A return counts from its exit on, and never at its own entry. Without returns, the directions serve.
    """
    timeline = panel.timeline
    returns = panel.returns if panel.has_returns else panel.directions.astype(float)
    found = {span: np.full(len(panel), np.nan) for span in (LAST, *SPANS)}
    rows = np.flatnonzero(timeline.dated)
    if np.isnan(returns[rows]).all():
        return found
    entries = timeline.entries[rows].view(int)
    exits = np.maximum(timeline.held_until[rows].view(int), entries + 1)
    # One number that sorts by subject, and then by time. No span reaches back to another subject.
    width = exits.max() - entries.min() + (max(SPANS.values()) + 1) * _SECONDS_A_DAY
    subject_starts = panel.subjects[rows] * width + entries.min()
    asked_at, known_at = panel.subjects[rows] * width + entries, panel.subjects[rows] * width + exits

    sources = np.flatnonzero(~np.isnan(returns[rows]))
    sources = sources[np.argsort(known_at[sources], kind="stable")]
    known_at, totals = known_at[sources], np.concatenate([[0], np.cumsum(returns[rows[sources]])])
    order = np.argsort(asked_at, kind="stable")  # Searching is much faster in order.
    rows, asked_at, subject_starts = rows[order], asked_at[order], subject_starts[order]

    ends = np.searchsorted(known_at, asked_at, "right")
    latest = np.maximum(known_at[np.maximum(ends - 1, 0)], subject_starts)
    since = {LAST: latest} | {span: asked_at - days * _SECONDS_A_DAY + 1 for span, days in SPANS.items()}
    for span, earliest in since.items():
        starts = np.searchsorted(known_at, earliest)
        some = starts < ends
        # Rounded, so that equal returns stay equal.
        found[span][rows[some]] = ((totals[ends] - totals[starts])[some] / (ends - starts)[some]).round(10)
    return found


def past_returns(panel: Panel) -> dict[str, np.ndarray]:
    """Return the spans of `known_returns` that enough rows have, and that differ from the next shorter span.

    Yes/no questions have no past returns.
    """
    if panel.yes_no:
        return {}
    useful: dict[str, np.ndarray] = {}
    shorter = np.full(len(panel), np.nan)
    for span, values in known_returns(panel).items():
        if np.mean(~np.isnan(values) & (values != shorter)) >= _LEAST_SHARE:
            useful[span] = shorter = values
    return useful
