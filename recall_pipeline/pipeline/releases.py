"""Poll what the study watches, and let new models join it."""

import datetime as dt
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

from recall_pipeline.backends.hosted.model_lists import list_models
from recall_pipeline.errors import ModelError
from recall_pipeline.pipeline.asset import AssetContext
from recall_pipeline.store import write_json
from recall_pipeline.study.discovered import Discoveries


def poll_releases(context: AssetContext, today: dt.date) -> list[str]:
    """Record what is listed now. Return why any source could not be polled, and which releases are held back."""
    settings = context.study.settings
    path = context.store.discovered
    notes = []
    by_source = defaultdict(list)
    for watch in settings.watch:
        by_source[watch.source].append(watch)
    # All at once, since a tick has 60 seconds however many there are.
    with ThreadPoolExecutor(max(len(by_source), 1)) as pool:
        polls = {
            source: pool.submit(list_models, watches[0], settings, context.limits)
            for source, watches in by_source.items()
        }
    with context.store.lock("discovered"):
        known = Discoveries.load(path)
        for source, poll in polls.items():
            try:
                known.observe(by_source[source], poll.result(), context.study.models, today)
            except ModelError as error:
                notes.append(str(error))
        known.admit(settings.max_new_per_day, today)
        if known != Discoveries.load(path):
            write_json(path, known)
    if queued := [model.id for model in known.models if not model.admitted]:
        notes.append(f"Queued for a later day, by max_new_per_day = {settings.max_new_per_day}: {', '.join(queued)}.")
    return notes
