"""How much of a backtest is memory: the fall at the cutoff, beyond that of a control that can't have seen the rows."""

import datetime as dt
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from recall_pipeline.memory import thresholds
from recall_pipeline.memory.falls import EdgeMeasure, fall, has_skill
from recall_pipeline.memory.findings import Drop, Inflation
from recall_pipeline.metrics.accuracy import accuracy_gap
from recall_pipeline.metrics.backtest import Backtest
from recall_pipeline.metrics.portfolio import MAX_SHARPE
from recall_pipeline.stats.periods import ALWAYS, Period

# The largest difference of two correlations.
_MAX_IC_FALL = 2


@dataclass(frozen=True)
class ModelSignal:
    """A model's or a control's answers. `directions` has 1, 0 or -1 for each row, and NaN for no answer."""

    id: str
    backtest: Backtest
    directions: np.ndarray


def _drop(
    measure: EdgeMeasure, model: Backtest, cutoff: dt.date, control: ModelSignal | None, most: float
) -> Drop | None:
    before, after = Period(until=cutoff), Period(cutoff)
    excess = fall(measure, model, before, after, control.backtest if control else None)
    if not excess.freedom:
        return None
    exposed, clean = measure(model, before).estimate.value, measure(model, after).estimate.value
    return Drop(exposed, clean, control_fall=exposed - clean - excess.value, excess=excess.interval(-most, most))


def _most_skilled(controls: Sequence[ModelSignal]) -> ModelSignal | None:
    """Return the control with the highest IC, among those whose IC is significantly above 0. None if none is."""
    skilled = [control for control in controls if has_skill(Backtest.ic, control.backtest, ALWAYS)]
    return max(skilled, key=lambda each: each.backtest.ic(ALWAYS).estimate.value, default=None)


def inflation(model: ModelSignal, cutoff: dt.date, controls: Sequence[ModelSignal]) -> Inflation | None:
    """Return how far the IC, Sharpe ratio and accuracy fall at the cutoff, beyond the most skilled control's fall.

    Each is a difference in differences. The result is None with too few answers on either side of the cutoff.
    """
    backtest, panel = model.backtest, model.backtest.panel
    answered = ~np.isnan(backtest.signal)
    exposed, clean = panel.timeline.exposed(cutoff), panel.timeline.clean(cutoff)
    if min(answered[exposed].sum(), answered[clean].sum()) < thresholds.FEWEST_ROWS_A_SIDE:
        return None
    # No period is easier for a constant signal.
    control = _most_skilled(controls) if np.ptp(backtest.signal[answered]) else None
    ic = _drop(Backtest.ic, backtest, cutoff, control, _MAX_IC_FALL)
    if ic is None:
        return None
    accuracy = accuracy_gap(panel, model.directions, exposed, clean, control.directions if control else None)
    return Inflation(
        points=accuracy.interval(),
        ic=ic,
        sharpe=_drop(Backtest.sharpe, backtest, cutoff, control, MAX_SHARPE) if panel.has_returns else None,
        control=control.id if control else None,
        exposed_rows=int(answered[exposed].sum()),
    )
