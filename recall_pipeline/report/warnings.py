"""The warnings that a model can carry. The command line lists them without loading anything else."""

WARNINGS = {
    "contaminated": "it remembers outcomes, so its backtest before its cutoff is no guide.",
    "suspect": "its edge falls at a date or under the mask. Memory does that, and so does an easier past.",
    "untested": "the tests of memory could not run, or could not decide.",
    "implausible": "its IC is higher than any honest forecaster of returns reaches, so it is not recommended.",
    "not-better-than-baseline": "no edge is shown on the measure that it is ranked by.",
    "unprofitable": "its portfolio loses money on clean rows, after costs and at any tradable prices.",
    "leaky-rows": "the prompts seem to know their own outcomes, so no result on these rows can be trusted.",
    "untradable": "from the first price that could be traded, its edge or its profit after costs could be chance.",
    "needs-live-test": "its Sharpe ratio is too high to believe until its live record shows an edge.",
    "outcomes-missing": "some rows that it answered live never got an outcome, which may flatter its live record.",
    "live-below-backtest": "its IC on the rows that it answered live is clearly below its backtest's.",
    "weak-calibration": (
        "this is not about its probabilities. Our detector of memorised text can't tell its old rows from its "
        "new ones, which is normal for a model that remembers nothing."
    ),
    "parse-unreliable": "it gave a readable answer to under 80% of the rows, so it is not ranked.",
    "uncalibrated": "too few of its replies had log-probabilities, so no answer can be discounted. It is still ranked.",
}
