"""Do the same work for several models at once. Quotes, races and forecasts all ask their models through this."""

import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from recall_pipeline.backends.registry import kind_of
from recall_pipeline.errors import BudgetExceeded, ModelError, Stopped
from recall_pipeline.study.sources import Source

_MODELS_AT_ONCE = 32
T = TypeVar("T")


def side_by_side(
    sources: Mapping[str, Source], work: Callable[[str], T], interrupted: threading.Event
) -> tuple[dict[str, T], dict[str, ModelError]]:
    """Call `work` with each key. Return the results, and the errors of the models that failed, in the keys' order.

    Each remote model has a thread, since it mostly waits and its provider's limits hold across threads. The others
    take turns in this thread. If anything else is raised, such as Ctrl-C, `interrupted` is set to stop the threads.
    """
    results, errors = {}, {}
    with ThreadPoolExecutor(_MODELS_AT_ONCE) as pool:
        try:
            started = {key: pool.submit(work, key) for key, source in sources.items() if kind_of(source).is_remote}
            for key in sorted(sources, key=started.__contains__):  # Those without a thread go first.
                try:
                    results[key] = started[key].result() if key in started else work(key)
                except Stopped:
                    raise
                except ModelError as error:
                    errors[key] = error
        except BaseException:
            interrupted.set()
            pool.shutdown(wait=False, cancel_futures=True)
            raise
    return (
        {key: results[key] for key in sources if key in results},
        {key: errors[key] for key in sources if key in errors},
    )


def raise_if_over_budget(errors: Mapping[str, ModelError]) -> None:
    """Raise the first of these errors that is a passed budget, which ends the whole command and not only one model."""
    for error in errors.values():
        if isinstance(error, BudgetExceeded):
            raise error
