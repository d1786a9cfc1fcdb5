"""A command's process. Progress goes to standard error, so that standard output holds only the result."""

import atexit
import gc
import io
import logging
import os
import sys

from recall_pipeline import garbage
from recall_pipeline.text import printable


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(printable(record.getMessage()), file=sys.stderr, flush=True)


_HANDLER = _StderrHandler()


def set_up_process() -> None:
    gc.set_threshold(garbage.THRESHOLD)
    atexit.register(gc.freeze)
    # Arrow's own allocator holds on to memory that NumPy and Python could use. It reads this when it is imported.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    log = logging.getLogger("recall_pipeline")
    log.addHandler(_HANDLER)
    log.setLevel(logging.INFO)
    log.propagate = False
