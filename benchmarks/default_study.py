"""The default study from an empty cache, its re-run, and --help. Run it once the models are downloaded.

With --busy, time it on one thread and on all, while other programs fill the cores.
With --seeds, plant its cheat with each seed instead, and print what the study finds.
"""

import argparse
import contextlib
import io
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.commands import HERE, add_beside_option, timed
from recall_pipeline.cli.main import main
from recall_pipeline.locations import shipped_data
from recall_pipeline.report.formatting import plain_range
from recall_pipeline.results.types import Result
from recall_pipeline.store import read_json

CHEAT = "planted-cheat"


def print_times(checkout: Path) -> None:
    with tempfile.TemporaryDirectory() as out:
        command = "run", checkout / "data" / "study.toml", "--out", out
        first, again = (timed(*command, checkout=checkout) for _ in range(2))
    print(f"{checkout}\n  First run: {first}")
    print(f"  Unchanged: {again.seconds:.1f} s, {again.seconds / first.seconds:.3f} x the first")
    print(f"  --help: {min(timed('--help', checkout=checkout).seconds for _ in range(5)):.2f} s", flush=True)


def print_times_when_busy() -> None:
    cores = os.cpu_count() or 1
    others = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(cores)]
    try:
        for threads in (1, cores):
            os.environ["OMP_NUM_THREADS"] = str(threads)
            with tempfile.TemporaryDirectory() as out:
                print(f"{threads} thread(s): {timed('run', shipped_data() / 'study.toml', '--out', out)}", flush=True)
    finally:
        for program in others:
            program.kill()


def print_findings(seed: int, out: Path) -> None:
    """Run the default study with this seed for its cheat. The honest models' replies are kept in `out`."""
    study = shutil.copytree(shipped_data(), out / "study", dirs_exist_ok=True) / "study.toml"
    study.write_text(study.read_text().replace("plant = {", f"plant = {{ seed = {seed},"))
    with contextlib.redirect_stdout(io.StringIO()):
        assert main(["run", str(study), "--out", str(out)]) == 0
    honest = {model.model: model for model in read_json(out / "result.json", Result).models}
    cheat = honest.pop(CHEAT)
    best = max(model.all_rows.ic.value for model in honest.values())
    print(
        f"Seed {seed}: IC {plain_range(cheat.all_rows.ic, 3)} against {best:.3f} at best, "
        f"Sharpe {plain_range(cheat.all_rows.sharpe)}, {cheat.memory.verdict} {cheat.memory.signs}, "
        f"link {plain_range(cheat.assessment.audit.link_exposed)}, cutoff {cheat.memory.cutoff}, "
        f"honest models {[model.memory.verdict for model in honest.values()]}",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[])
    parser.add_argument("--out", type=Path, default=Path("out/benchmarks/default"), help="for --seeds")
    parser.add_argument("--busy", action="store_true")
    add_beside_option(parser)
    options = parser.parse_args()
    for each in options.seeds:
        print_findings(each, options.out)
    if options.busy:
        print_times_when_busy()
    elif not options.seeds:
        for checkout in [HERE, *options.beside]:
            print_times(checkout)
