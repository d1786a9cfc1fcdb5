"""Load a model when it is needed, and unload it when it is closed or another model wants its devices."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from recall_pipeline.backends.local import devices, threads, weights
from recall_pipeline.backends.local.cache_format import RunSettings
from recall_pipeline.backends.local.chat import is_instruct, require_template
from recall_pipeline.backends.local.checkpoint import Checkpoint
from recall_pipeline.backends.local.loading import load_for_scoring, load_tokenizer
from recall_pipeline.backends.local.precision import Workload, fastest_agreeing
from recall_pipeline.backends.local.scoring.scorer import Scorer
from recall_pipeline.backends.local.tokenising import document_start
from recall_pipeline.backends.waiting import Waiter
from recall_pipeline.study.models import PLANTED_RECORD
from recall_pipeline.study.sources import Source

log = logging.getLogger(__name__)

# A run asks in rounds, and a model that was unloaded between two would have to be loaded again.
IDLE_SECONDS = 3.0
_USABLE_SHARE = 0.85


class LazyScorer:
    def __init__(self, source: Source, revision: str) -> None:
        self._source = source
        self._revision = revision
        self._loaded: tuple[Scorer, RunSettings] | None = None
        self._reservation = devices.Reservation()
        self._in_use = threading.RLock()
        self._last_used = 0.0

    @contextmanager
    def using(
        self, stored: RunSettings | None, workload: Callable[[bool], Workload], waiter: Waiter
    ) -> Iterator[tuple[Scorer, RunSettings]]:
        """Yield the scorer and its run settings, loading the model first if need be.

        `stored` holds the settings of its cached results, if it has any. `workload(chat)` returns the requests and
        prompts ahead, on which a precision is chosen.
        """
        with self._in_use, threads.sharing_cores():
            try:
                if self._loaded is None:
                    self._loaded = self._load(stored, workload, waiter)
                yield self._loaded
            except BaseException:
                self.unload()
                raise
            self._last_used = time.monotonic()

    def _load(
        self, stored: RunSettings | None, workload: Callable[[bool], Workload], waiter: Waiter
    ) -> tuple[Scorer, RunSettings]:
        tokenizer = load_tokenizer(weights.fetch_without_weights(self._source, self._revision))
        if self._source.system_prompt:
            require_template(tokenizer)
        folder = weights.fetch_weights(self._source, self._revision)
        settings = stored or self._choose_run_settings(folder, tokenizer)
        return self._load_on_devices(Checkpoint(folder), tokenizer, settings, workload(settings.chat), waiter)

    def _choose_run_settings(self, folder: Path, tokenizer: Any) -> RunSettings:
        if (folder / PLANTED_RECORD).exists():
            return RunSettings(self._source.precision)  # A planted model was trained on plain text.
        chat = is_instruct(folder, tokenizer, "" if self._source.folder else self._source.name)
        if tokenizer.chat_template and not chat and not self._source.system_prompt:
            log.info("%s: taken for a base model. To use its chat template, give a system_prompt", self._source.id)
        return RunSettings(self._source.precision, document_start(tokenizer), chat)

    def _load_on_devices(
        self, checkpoint: Checkpoint, tokenizer: Any, settings: RunSettings, workload: Workload, waiter: Waiter
    ) -> tuple[Scorer, RunSettings]:
        """Reserve devices and load the network. Return its scorer, and the settings with the chosen precision."""
        available = devices.find_devices()
        precision, candidates = _candidates(checkpoint, settings.precision, available)
        upcast = precision == "float32" and _should_upcast(checkpoint, available)
        size = checkpoint.bytes_in(checkpoint.precision if upcast else precision)
        self._reservation = devices.reserve(available, size, self._source.id, waiter)
        if self._reservation.devices:
            threading.Thread(target=self._unload_when_wanted, args=[self._reservation], daemon=True).start()

        def scorer_in(precision: str) -> Scorer:
            self._reservation.free_memory()
            placement = self._reservation.placement
            network = load_for_scoring(checkpoint, precision, placement, upcast and precision == "float32")
            return Scorer(network, tokenizer, settings.start)

        if candidates and self._reservation.devices:
            precision, scorer = fastest_agreeing(scorer_in, candidates, workload, waiter.check)
            log.info("%s: runs in %s", self._source.id, precision)
        else:
            scorer = scorer_in(precision)
        return scorer, replace(settings, precision=precision)

    def unload(self) -> None:
        with self._in_use:
            self._loaded = None
            self._reservation.release()

    def _unload_when_wanted(self, reservation: devices.Reservation) -> None:
        """Poll in a thread of its own, and unload the model once it is idle and another is waiting."""
        while reservation.devices:
            time.sleep(devices.POLL_SECONDS)
            if reservation.is_wanted():
                with self._in_use:
                    if reservation is self._reservation and time.monotonic() - self._last_used > IDLE_SECONDS:
                        self.unload()


def _should_upcast(checkpoint: Checkpoint, available: Sequence[devices.Device]) -> bool:
    """Return whether to keep 16-bit weights and upcast each on use, as float32 would take over half a device."""
    if not available:
        return False
    largest = max(device.total for device in available)
    return checkpoint.bytes_in("float32") > largest / 2 and checkpoint.can_upcast


def _candidates(checkpoint: Checkpoint, setting: str, available: Sequence[devices.Device]) -> tuple[str, list[str]]:
    """Return the precision to start from, and the faster ones to compare with it."""
    if setting != "auto":
        return setting, []
    if not available:
        return "float32", []
    if checkpoint.is_quantised:
        return checkpoint.precision, []  # Its kernels are made for that one.
    faster = [name for name in available[0].precisions if all(name in device.precisions for device in available)]
    too_large = checkpoint.bytes_in("float32") > _USABLE_SHARE * sum(device.total for device in available)
    if too_large and not checkpoint.can_upcast and available[0].torch_device.type != "mps":
        log.warning("Weights stored in float32 don't fit the GPUs, so %s is used unchecked", faster[0])
        return faster[0], []
    return "float32", faster
