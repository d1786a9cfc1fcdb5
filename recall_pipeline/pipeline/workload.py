"""Divide the models of one command into queues that can run side by side, each in a process of its own."""

from collections import defaultdict
from dataclasses import dataclass, field

from recall_pipeline.backends.registry import kind_of
from recall_pipeline.study.providers import LOCAL
from recall_pipeline.study.study import Study

# Starting a process takes about as long as this much work.
_SECONDS_WORTH_A_PROCESS = 4
_SECONDS_TO_READ_A_REPLY = 1e-4


@dataclass(frozen=True)
class Workload:
    """The models to run, how long the new requests of each remote one will take, and the study's number of rows."""

    model_ids: list[str]
    request_seconds: dict[str, float] = field(default_factory=dict)
    rows: int = 0

    def queues_on_one_machine(self, study: Study) -> list[list[str]]:
        """Return a queue for each provider, since their limits are separate, and one for work on the processor.

        Reading stored replies is bound by one core. Where there are many, every second model's go in another queue.
        """
        reading_seconds = self.rows * _SECONDS_TO_READ_A_REPLY
        mostly_stored = [
            model_id
            for model_id in self.model_ids
            if model_id in self.request_seconds and self.request_seconds[model_id] < reading_seconds
        ]
        on_second_core = []
        if len(mostly_stored) * reading_seconds >= _SECONDS_WORTH_A_PROCESS:
            on_second_core = mostly_stored[1::2]
        queues: dict[str | None, list[str]] = defaultdict(list)
        for model_id in self.model_ids:
            source = study.models[model_id].source
            if model_id in on_second_core:
                queues[None].append(model_id)
            elif model_id in mostly_stored or not kind_of(source).is_remote:
                queues[LOCAL].append(model_id)
            else:
                queues[source.provider_name].append(model_id)
        return list(queues.values())

    def equal_queues(self, most: int) -> list[list[str]]:
        """Return up to `most` queues of about the same length."""
        return [self.model_ids[first::most] for first in range(min(most, len(self.model_ids)))]
