"""How often the ranking and the verdicts are wrong, in simulated studies."""

import argparse

from recall_pipeline_tests.simulations.trials import TABLES, rates

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=f"default: all of {', '.join(TABLES)}")
    parser.add_argument("--studies", type=int, default=1000)
    options = parser.parse_args()
    for title in options.tables or TABLES:
        print(f"\n{title}")
        for name, trial in TABLES[title].items():
            found = ", ".join(f"{measure} {rate:.1%}" for measure, rate in rates(trial, options.studies).items())
            print(f"  {name}: {found}", flush=True)
