"""How often the residual IC, the blend and the advice are wrong: in simulated studies, or on a file of real returns."""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from recall_pipeline.metrics.panel import Panel
from recall_pipeline.stats.timeline import Timeline
from recall_pipeline_tests.simulations import advice_trials
from recall_pipeline_tests.simulations import analysis_trials as trials
from recall_pipeline_tests.simulations.trials import rates

TABLES = trials.TABLES | advice_trials.TABLES


def on_real_returns(file: Path) -> dict[str, dict]:
    """The trials, with new signals for each seed on the same returns. The blend gets the last 250 dates."""

    def on(rows: pd.DataFrame, trial):
        dates, returns = pd.to_datetime(rows["date"]).to_numpy("M8[D]"), rows["return"].to_numpy()
        directions = np.sign(returns).astype(np.int8)
        timeline = Timeline.of_days(dates, directions, None, rows["subject"].factorize()[0] + 1)
        run = partial(trial, Panel(timeline, directions, returns), rows["sector"].factorize()[0])
        return lambda seed: run(np.random.default_rng(seed))

    rows = pd.read_parquet(file)
    last_year = rows[rows["date"].isin(np.unique(rows["date"])[-250:])]
    residual = trials.sector_bet, trials.factor_copy, trials.flag_of_a_factor, trials.stock_picker
    return {
        "The residual IC": {trial.__name__: on(rows, trial) for trial in residual},
        "The blend": {"30 models with no skill": on(last_year, trials.blend_without_skill)},
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=f"default: all of {', '.join(TABLES)}")
    parser.add_argument("--studies", type=int, default=300)
    parser.add_argument("--returns", type=Path, help="a Parquet file with date, subject, sector and return")
    options = parser.parse_args()
    tables = on_real_returns(options.returns) if options.returns else TABLES
    for title in options.tables or tables:
        print(f"\n{title}")
        for name, trial in tables[title].items():
            found = ", ".join(f"{measure} {rate:.2%}" for measure, rate in rates(trial, options.studies).items())
            print(f"  {name}: {found}", flush=True)
