"""How often the search for hindsight and the count of trials are wrong, in seeded studies with a known truth."""

import argparse

import numpy as np

from recall_pipeline_tests.simulations import hindsight_trials
from recall_pipeline_tests.simulations.search_trials import survivor_has_an_edge
from recall_pipeline_tests.simulations.simulation import Design

NOISE = Design(dates=250, subjects=20, days_apart=1, market=0.3)
STOCKS = Design(dates=750, subjects=50, days_apart=1, market=0.3)


def main(studies: int) -> None:
    for drift in (0, 0.2):
        flagged = hindsight_trials.honest(studies, drift)
        print(f"Honest prompts with a drift of {drift}: leaky-rows in {flagged} of {studies}", flush=True)
    some = studies // 10
    for form in ("percent", "rounded", "fraction", "price"):
        found = hindsight_trials.stating(some, form, days=125, stocks=8)
        print(f"5% of 1,000 prompts state their outcome ({form}): found in {found} of {some}", flush=True)
    for name, design, ic, count in (("no skill", NOISE, 0.0, 2 * some), ("one IC of 0.03", STOCKS, 0.03, some // 2)):
        counted, uncounted = np.sum([survivor_has_an_edge(design, n, real_ic=ic) for n in range(count)], axis=0)
        print(f"The best of 40 variants, {name}: an edge in {counted} of {count}, and {uncounted} with no record")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=1000)
    main(parser.parse_args().studies)
