"""What a test of memory gives, and the cutoff that follows from it."""

import datetime as dt
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from recall_pipeline.memory import thresholds
from recall_pipeline.stats.changepoint import DateRange

# Skill can't produce proof. An easier past can produce a doubt. A precaution only moves the cutoff.
Kind = Literal["proof", "doubt", "precaution"]

# Each sign that a model can show, with what it means.
PROOFS = {
    "recall": "given only a subject and its dates, it knows the outcome",
    "late-recall": "it knows outcomes from after its declared cutoff",
    "link": "the rows that look memorised are the ones that it gets right",
}
DOUBTS = {
    "fall": "its edge falls at its cutoff",
    "late-fall": "its edge falls at a date after its declared cutoff",
    "familiar-fall": "its edge is on the rows that look memorised, and falls on clean rows",
    "masked-fall": "its edge falls when the subject and dates are hidden",
}


@dataclass(frozen=True)
class MemoryTest:
    """`p` is the chance that an honest model shows as much. `end` is the last day that the model seems to know."""

    name: str
    p: float
    kind: Kind
    end: DateRange | None = None

    @property
    def is_sign(self) -> bool:
        return self.kind != "precaution" and self.p < thresholds.SIGN_ALPHA


def signs_of(tests: Iterable[MemoryTest]) -> list[str]:
    found = {each.name for each in tests if each.is_sign}
    return [name for name in PROOFS | DOUBTS if name in found]


def has_proof(signs: Iterable[str]) -> bool:
    return any(sign in PROOFS for sign in signs)


def explained(signs: Iterable[str]) -> str:
    return "; ".join((PROOFS | DOUBTS)[sign] for sign in signs)


def latest_end(declared: dt.date, tests: Iterable[MemoryTest]) -> dt.date:
    """The cutoff to rank by: a margin past the latest end that lies after the declared cutoff.

    An earlier end moves nothing, because "unknown" is no proof of ignorance.
    """
    ends = [each.end for each in tests if each.end and each.p < thresholds.MOVE_ALPHA]
    return max((max(end.hi, end.date + thresholds.MARGIN) for end in ends if end.lo > declared), default=declared)
