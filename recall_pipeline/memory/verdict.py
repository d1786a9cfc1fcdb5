"""From a model's signs to its verdict, as docs/explanations/memory.md describes."""

from collections.abc import Sequence

import numpy as np

from recall_pipeline.memory import thresholds
from recall_pipeline.memory.falls import fall_at, is_too_good
from recall_pipeline.memory.findings import EffectiveCutoff, Inflation, Mask, Memory, Verdict
from recall_pipeline.memory.inflation import ModelSignal, inflation
from recall_pipeline.memory.masking import masked_fall
from recall_pipeline.memory.signs import DOUBTS, PROOFS, explained, has_proof, signs_of
from recall_pipeline.metrics.backtest import Backtest
from recall_pipeline.mia.trust_result import Link
from recall_pipeline.stats.estimates import Interval
from recall_pipeline.stats.periods import Period

# The calibrator's audit has tested these at its own levels.
_SIGN_OF_LINK = {"shown": "link", "likely": "familiar-fall"}


def find_signs(
    model: Backtest, cutoff: EffectiveCutoff, link: Link, masked: Backtest | None, forecaster: Backtest
) -> list[str]:
    """Return the names of all the signs of memory that a model shows without being compared with other models.

    Of these, only `fall` can be cleared later, by an older model that has the same fall.
    """
    # At the declared cutoff, since one that was moved to a fall would be sure to show one.
    tests = [fall_at(model, cutoff.declared, [forecaster])]
    if masked is not None:
        tests.append(masked_fall(model, masked, cutoff.cutoff))
    found = {*cutoff.signs, *signs_of(tests), _SIGN_OF_LINK.get(link)}
    return [name for name in PROOFS | DOUBTS if name in found]


def decide(
    model: ModelSignal,
    cutoff: EffectiveCutoff,
    signs: Sequence[str],
    link: Link,
    mask: Mask | None,
    controls: Sequence[ModelSignal],
    was_raced: bool = False,
) -> Memory:
    """Return the model's verdict on memory, with its reason and its inflation, by the rules of `_by_the_table`.

    `controls` are signals that cannot have seen the rows. One that shares the model's fall clears that sign.
    `was_raced` says that a race chose which rows the model was asked.
    """
    backtests = [control.backtest for control in controls]
    if "fall" in signs and not fall_at(model.backtest, cutoff.declared, backtests).is_sign:
        signs = [sign for sign in signs if sign != "fall"]
    inflated = inflation(model, cutoff.cutoff, controls)
    verdict, reason = _by_the_table(model.backtest, cutoff, signs, link, inflated, was_raced)
    return Memory(
        verdict=verdict,
        reason=reason,
        signs=list(signs),
        cutoff=cutoff.cutoff,
        end=cutoff.end,
        inflation=inflated,
        recall_exposed=cutoff.recall_exposed,
        recall_clean=cutoff.recall_clean,
        mask=mask,
        falls_at=cutoff.falls_at,
    )


def _by_the_table(
    model: Backtest,
    cutoff: EffectiveCutoff,
    signs: Sequence[str],
    link: Link,
    inflated: Inflation | None,
    was_raced: bool,
) -> tuple[Verdict, str]:
    """Return the verdict and the reason of the first line of the table that has a reason."""
    table: list[tuple[Verdict, str | None]] = [
        ("remembers", explained(signs) if has_proof(signs) else None),
        ("suspect", explained(signs)),
        ("untested", _moved_cutoff(cutoff)),
        ("no sign", _older_than_its_rows(model, cutoff, was_raced)),
        ("untested", _not_zero(cutoff, link, inflated)),
        ("no sign", _ruled_out(model, cutoff, inflated)),
        ("untested", _what_is_lacking(model, cutoff, inflated)),
    ]
    return next((verdict, reason) for verdict, reason in table if reason)


def _moved_cutoff(cutoff: EffectiveCutoff) -> str | None:
    if cutoff.cutoff in (cutoff.declared, cutoff.untested_until):
        return None
    return "its answers change after its declared cutoff, which need not be memory; check that date"


def _older_than_its_rows(model: Backtest, cutoff: EffectiveCutoff, was_raced: bool) -> str | None:
    if cutoff.recall_exposed:
        return None
    clean = model.panel.timeline.clean(cutoff.cutoff)
    if clean.all():
        return "its cutoff is before every row, so it can't have seen them"
    # A race asks most models only their clean rows, and that clears none of them.
    if not was_raced and model.asked.any() and clean[model.asked].all():
        return "its cutoff is before every row that it answered, so it can't have seen them"
    return None


def _recall(cutoff: EffectiveCutoff) -> Interval | None:
    return cutoff.recall_exposed.correlation if cutoff.recall_exposed else None


def _not_zero(cutoff: EffectiveCutoff, link: Link, inflated: Inflation | None) -> str | None:
    """Return a reason if a 95% interval of recall or inflation leaves out zero, which rules out `no sign`."""
    intervals = {"recall": _recall(cutoff)}
    if inflated:
        intervals |= {"IC inflation": inflated.ic.excess, "accuracy inflation": inflated.points}
    above = [name for name, interval in intervals.items() if interval and interval.lo > 0]
    below = [name for name, interval in intervals.items() if interval and interval.hi < 0]
    if link == "faint":
        above.append("link between looking memorised and being right")
    if inflated and inflated.sharpe and inflated.sharpe.excess.lo > 0:
        above.append("Sharpe inflation")
    if above:
        return f"its {above[0]} is above zero, by too little to count among so many tests; add rows"
    if below:
        return f"its {below[0]} is below zero, which is chance or a reversed sign; check it, or add rows"
    return None


def _never_falls(model: Backtest, cutoff: EffectiveCutoff) -> bool:
    return model.panel.has_returns and is_too_good(model, Period(cutoff.cutoff))


def _is_under(interval: Interval, most: float) -> bool:
    """Return whether the upper bound and the half width are both at most `most`. A low estimate alone is not enough."""
    return max(interval.hi, interval.hi - interval.value) <= most


def _ruled_out(model: Backtest, cutoff: EffectiveCutoff, inflated: Inflation | None) -> str | None:
    """Return a sentence on how much memory the tests rule out, or None if no bound is tight enough to matter."""
    bounds, recall = [], _recall(cutoff)
    if cutoff.recall_exposed and recall and _is_under(recall, thresholds.MOST_RECALL):
        asked, subjects = cutoff.recall_exposed.subjects, int(model.panel.subjects.max())
        among = f" (on {asked} of {subjects} subjects)" if asked < subjects else ""
        bounds.append(f"recall above {recall.hi:.2f}{among}")
    if inflated and not _never_falls(model, cutoff):
        most = max(thresholds.MOST_INFLATION_SHARE * inflated.ic.exposed, thresholds.NEGLIGIBLE_INFLATION)
        if _is_under(inflated.ic.excess, most):
            bounds.append(f"IC inflation above {inflated.ic.excess.hi:.3f}")
    return f"its tests rule out {' and '.join(bounds)}" if bounds else None


def _what_is_lacking(model: Backtest, cutoff: EffectiveCutoff, inflated: Inflation | None) -> str:
    if _never_falls(model, cutoff):
        return "its edge never falls, but is as large as a leak's; check its cutoff, and ask what it recalls"
    if not np.any(model.panel.subjects[model.panel.timeline.dated]):
        needed = "give the rows the columns subject and date, so that it can be asked what it recalls"
    elif not cutoff.recall_exposed:
        needed = "add a recall arm: ask it for outcomes by subject and date alone"
    else:
        needed = (
            f"it answered {cutoff.recall_exposed.answered} questions of recall, and an abstention proves nothing, so "
            "add rows on both sides of its cutoff"
        )
    if inflated:
        ic = inflated.ic
        possible = f"an inflation of {ic.excess.hi:.3f} is possible"
        return f"its IC before its cutoff is {ic.exposed:.3f}, and {possible}; {needed}"
    return f"no test had enough to go on; {needed}"
