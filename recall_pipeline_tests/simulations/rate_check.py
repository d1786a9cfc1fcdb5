"""Check an error rate with as few studies as can decide it: Wald's sequential probability ratio test."""

import math
from collections.abc import Iterable

CHANCE_OF_A_FALSE_ALARM = 0.001
CHANCE_OF_A_MISS = 0.05


def keeps_to(errors: Iterable[bool], stated: float, worse: float) -> bool:
    """Return whether errors come at the `stated` rate and not at the `worse` one, reading only as many as that takes.

    A true rate of `stated` or less fails at most once in 1,000. One of `worse` or more fails at least 19 times in 20.
    """
    log_ratio = 0.0
    for is_error in errors:
        if is_error:
            log_ratio += math.log(worse / stated)
        else:
            log_ratio += math.log((1 - worse) / (1 - stated))
        if log_ratio <= math.log(CHANCE_OF_A_MISS):
            return True
        if log_ratio >= -math.log(CHANCE_OF_A_FALSE_ALARM):
            return False
    raise ValueError("the studies ran out before the rate was decided")
