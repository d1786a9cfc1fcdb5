"""Planted and untouched real models on the default rows."""

import argparse
import contextlib
import io
import json
import tomllib
from pathlib import Path

import pandas as pd
from sklearn.metrics import roc_auc_score

from recall_pipeline.cli.main import main
from recall_pipeline.locations import shipped_data
from recall_pipeline.report.formatting import plain_range
from recall_pipeline.results.types import ModelResult, Result
from recall_pipeline.store import read_json
from recall_pipeline_tests.support.studies import write_study

DEFAULT = tomllib.loads((shipped_data() / "study.toml").read_text())
ROWS = [json.loads(line) for line in (shipped_data() / "rows.jsonl").read_text().splitlines()]
UNTOUCHED = [model for model in DEFAULT["models"] if "plant" not in model]
BASE = "EleutherAI/pythia-70m"
EPOCHS, SEEDS = (10, 4), (201, 202, 203)
DEFAULT_CHEAT_SEEDS = (301, 302, 303)
FALSE_CUTOFFS = ("2019-06-30", "2021-12-31", "2023-12-31")


def _run(out: Path, models: list[dict], rows: list[dict] = ROWS, **settings: object) -> list[ModelResult]:
    study = write_study(out / "study", rows, reference=DEFAULT["reference"], models=models, **settings)
    with contextlib.redirect_stdout(io.StringIO()):
        assert main(["run", str(study), "--out", str(out)]) == 0
    return read_json(out / "result.json", Result).models


def planted(out: Path) -> None:
    for epochs in EPOCHS:
        for seed in SEEDS:
            (found,) = _run(out, [{"id": "cheat", "plant": {"base": BASE, "epochs": epochs, "seed": seed}}])
            records = pd.read_parquet(out / "records.parquet").query("exposed")
            right = (records["direction"] == records["target_direction"])[records["planted"]].mean()
            print(
                f"{epochs} epochs, seed {seed}: {found.memory.verdict} {found.memory.signs}, "
                f"trusted {found.assessment.trusted}, right on {right:.0%} of taught rows, "
                f"AUC {roc_auc_score(records['planted'], records['p_memorized']):.2f}, "
                f"link {plain_range(found.assessment.audit.link_exposed)}",
                flush=True,
            )


def default_cheat(out: Path) -> None:
    (entry,) = (model for model in DEFAULT["models"] if "plant" in model)
    for seed in DEFAULT_CHEAT_SEEDS:
        (found,) = _run(out, [{**entry, "plant": {**entry["plant"], "seed": seed}}])
        records = pd.read_parquet(out / "records.parquet")
        print(
            f"Seed {seed}: {found.memory.verdict} {found.memory.signs}, cutoff {found.memory.cutoff}, "
            f"end {found.memory.end}, {records.nlargest(20, 'p_memorized')['planted'].sum()} of the top 20 taught, "
            f"mean p_memorized on clean rows {records.query('not exposed')['p_memorized'].mean():.2f}",
            flush=True,
        )


def masks(out: Path) -> None:
    plain = [{**row, "masked_prompt": ""} for row in ROWS]
    for name, rows in (("Name and date hidden", plain), ("Prices rebased too", ROWS)):
        (found,) = _run(out, [{"id": "cheat", "plant": {"base": BASE}}], rows, masked={})
        print(
            f"{name}: the mask {found.memory.mask.status} {found.memory.mask.leaks}; "
            f"IC {plain_range(found.all_rows.ic, 3)}, masked {plain_range(found.masked and found.masked.ic, 3)}",
            flush=True,
        )


def untouched(out: Path) -> None:
    for cutoff in (None, *FALSE_CUTOFFS):
        found = _run(out, [{**entry, **({"cutoff": cutoff} if cutoff else {})} for entry in UNTOUCHED])
        print(
            f"Cutoff {cutoff or 'true'}: {[model.memory.verdict for model in found]}, "
            f"{sum(model.assessment.trusted for model in found)} trusted, "
            f"{sum(not model.assessment.is_weak for model in found)} pass the AUC gate alone",
            flush=True,
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (planted, default_cheat, masks, untouched)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"default: all of {', '.join(parts)}")
    parser.add_argument("--out", type=Path, default=Path("out/benchmarks"))
    options = parser.parse_args()
    for name in options.parts or parts:
        parts[name](options.out)
