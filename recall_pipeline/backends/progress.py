"""Show a model's progress: as a bar in a terminal or a notebook, and otherwise as lines in the log."""

import logging
import sys
import time

from tqdm import tqdm

from recall_pipeline.text import printable

log = logging.getLogger(__name__)
SECONDS_BETWEEN_LINES = 15
_SECONDS_BEFORE_A_BAR = 1


def _is_watched() -> bool:
    """Return whether standard error is a terminal, or a notebook's cell."""
    return sys.stderr is not None and (sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel"))


class Progress:
    def __init__(self, label: str, total: int, unit: str) -> None:
        self._label = label
        self._total = total
        self._unit = unit
        self._done = 0
        self._started = self._last_line = time.monotonic()
        self._bar = None
        if total:
            log.info("%s: %d %s to go", label, total, unit)
        if total and _is_watched():
            self._bar = tqdm(
                desc=printable(label), total=total, unit=f" {unit}", delay=_SECONDS_BEFORE_A_BAR, mininterval=0.5
            )

    def advance(self, count: int = 1) -> None:
        self._done += count
        now = time.monotonic()
        if self._bar is not None:
            self._bar.update(count)
            if self._done >= self._total:
                self._bar.close()
        elif now - self._last_line >= SECONDS_BETWEEN_LINES and self._done < self._total:
            self._last_line = now
            left = (now - self._started) * (self._total - self._done) / self._done
            log.info("%s: %d of %d %s, %s left", self._label, self._done, self._total, self._unit, duration(left))


def duration(seconds: float) -> str:
    """Return a length of time as text, in seconds, minutes or hours."""
    if seconds < 90:
        return f"{seconds:.0f} s"
    if seconds < 5400:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"
