"""How often agents are found to remember, by what their tool can see, and how long a Python model takes in `run`."""

import resource
import sys
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.commands import timed
from recall_pipeline.memory.findings import EffectiveCutoff
from recall_pipeline.memory.signs import has_proof
from recall_pipeline.pipeline.asset import AssetContext
from recall_pipeline.pipeline.graph import memory_end
from recall_pipeline.store import Store
from recall_pipeline_tests.orchestration.test_versions import make
from recall_pipeline_tests.support.agents import agent_study
from recall_pipeline_tests.support.common import loaded
from recall_pipeline_tests.support.studies import made_up_rows, write_study

AGENTS = ["sees_everything", "a_day_late", "keeps_to_as_of", "guesses", "skilled", "skilled_and_guesses"]


def rates(folder: Path, studies: int) -> None:
    recalls: Counter[str] = Counter()
    for seed in range(studies):
        study = agent_study(folder / str(seed), AGENTS, seed, stocks=4)
        context = AssetContext(loaded(study), Store.at(study.parent / "out"), budget_id="any")
        for agent in AGENTS:
            if has_proof(make(memory_end, context.for_model(agent)).value(EffectiveCutoff).signs):
                recalls[agent] += 1
    for agent in AGENTS:
        print(f"{agent}: remembers in {recalls[agent]} of {studies} studies")


def _processor_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def speed(folder: Path) -> None:
    for count, per_date in ((200, 2), (50_000, 100)):
        for kind in ("def", "async def"):
            home = folder / f"{count} {kind}"
            model = {"id": "agent", "provider": "python", "call": "agent:predict", "cutoff": "2018-06-30"}
            rows = made_up_rows(count, per_date, days_apart=4)
            study = write_study(home, rows, models=[model], providers={"python": {"max_calls": 10**6}})
            (home / "agent.py").write_text(f"{kind} predict(prompt, as_of):\n    return len(prompt) % 7 - 3\n")
            before = _processor_seconds()
            timed("run", study, "--out", home / "out")
            print(f"{count:,} rows, {kind}: {_processor_seconds() - before:.1f} s of the processor")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        if sys.argv[1:] == ["speed"]:
            speed(Path(scratch))
        else:
            rates(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 40)
