"""A simulated race of 30 models: its share of a full run's calls, and how good its best three are."""

import argparse
from functools import partial

from recall_pipeline_tests.simulations.race_trials import race
from recall_pipeline_tests.simulations.trials import rates

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=1000)
    options = parser.parse_args()
    for title, has_skill in (("ICs drawn from N(0.02, 0.02)", True), ("No model has skill", False)):
        found = rates(partial(race, has_skill), options.studies)
        print(f"{title}: {', '.join(f'{name} {value:.4f}' for name, value in found.items())}", flush=True)
