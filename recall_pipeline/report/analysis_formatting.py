"""How the reports spell returns, costs and what a signal is compared with."""

from recall_pipeline.analysis.resemblance import Resemblance
from recall_pipeline.report.formatting import NONE, listed
from recall_pipeline.results.analysis_types import Residual
from recall_pipeline.stats.estimates import Interval

_FROM_PAST_RETURNS = ["reversal", "momentum"]


def return_range(interval: Interval | None, decimals: int = 1) -> str:
    if interval is None:
        return NONE
    return f"{interval.value:z.{decimals}%} ({100 * interval.lo:z.{decimals}f} to {100 * interval.hi:z.{decimals}f})"


def _bps(value: float) -> str:
    return f"{value:z,.0f}" if abs(value) >= 100 else f"{value:z.1f}"


def basis_points(interval: Interval | None) -> str:
    return NONE if interval is None else f"{_bps(interval.value)} bps ({_bps(interval.lo)} to {_bps(interval.hi)})"


def taken_out(residual: Residual) -> str:
    """Such as "value, sector, reversal and momentum". Empty if nothing was taken out."""
    names = list(residual.columns)
    if residual.has_past_returns:
        is_ambiguous = any(name.lower() in _FROM_PAST_RETURNS for name in names)
        names += ["past returns"] if is_ambiguous else _FROM_PAST_RETURNS
    return listed(names, 6) if names else ""


def likeness(found: Resemblance) -> str:
    """What a signal with this resemblance is like, such as "momentum of the past year"."""
    is_positive = found.correlation.value > 0
    if found.kind == "groups":
        return f"a bet on {found.name}"
    if found.kind == "past return":
        return f"momentum of {found.name}" if is_positive else f"reversal of {found.name}"
    return found.name if is_positive else f"the opposite of {found.name}"
