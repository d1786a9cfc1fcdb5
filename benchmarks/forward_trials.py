"""The forward test's trials: agents that read quotes or foresee sessions, and mornings with faults."""

import argparse
import logging
import tempfile
from pathlib import Path

import numpy as np

from recall_pipeline_tests.simulations import desk
from recall_pipeline_tests.simulations.quote_readers import SETTINGS, foreseer, quote_reader


def agents(folder: Path, studies: int) -> None:
    for seed, setting in enumerate(SETTINGS):
        records = quote_reader(folder, setting, studies, seed)
        edges, ic = sum(each.ic.lo > 0 for each in records), np.mean([each.ic.value for each in records])
        line = f"{setting}: the reader of quotes has a live edge in {edges} of {studies}, and a mean IC of {ic:.3f}"
        if setting.has_opens:
            records, true_ic = foreseer(folder, setting, 5, seed)
            line += f". Foresight of {true_ic:.3f} is scored as {np.mean([each.ic.value for each in records]):.3f}"
        print(line, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=50, help="for each kind of market (default 50)")
    parser.add_argument("--mornings", type=int, default=60)
    parser.add_argument("--seed", type=int, default=0, help="of the mornings")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        if options.studies:
            agents(Path(scratch), options.studies)
        if options.mornings:
            print(desk.simulate(Path(scratch), desk.drawn_faults(options.mornings, options.seed), options.seed))
