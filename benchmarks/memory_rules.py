"""What each rule of the memory policy buys: the trials that it bears on, with the rule on and with it off."""

import argparse
import datetime as dt
from unittest.mock import patch

from recall_pipeline.memory import cutoff, falls, recall_signs, thresholds
from recall_pipeline.metrics.backtest import Backtest
from recall_pipeline.ranking import judge
from recall_pipeline.stats.periods import Period
from recall_pipeline_tests.simulations.trials import TABLES, rates

TRIALS = {**TABLES["Honest models"], **TABLES["Cheats"]}
FAINT = "30% of rows remembered, declared 2 years early, no subject"
UNSEEN = "The same, unseen by the forecaster"
FALSE_CONTROLS = [
    "Beside a cheat declared 5 years early, neither with skill, no subject",
    "The same, both with an IC of 0.3",
]
LATE = ["Recall of the first 30 weeks, declared older than every row"]


def _without(measure: falls.EdgeMeasure):
    every = falls.measures_of_edge
    return lambda backtest: [each for each in every(backtest) if each is not measure]


# Each rule, what switches it off, and the trials that it bears on.
RULES = {
    "A mask leaks on less than a sign": (
        (thresholds, "LEAK_ALPHA", thresholds.SIGN_ALPHA),
        ["A mask that leaks a fifth of the rows"],
    ),
    "A cutoff moves on less than a sign": (
        (thresholds, "MOVE_ALPHA", thresholds.SIGN_ALPHA),
        ["A leak of 22 months in 24, 50 stocks"],
    ),
    "Late recall needs more than other signs": (
        (thresholds, "LATE_RECALL_ALPHA", thresholds.SIGN_ALPHA),
        ["Independent rows"],
    ),
    "A margin for fading": ((thresholds, "MARGIN", dt.timedelta(0)), ["The same, fading over two years"]),
    "Steps are sought in the whole history": (
        (falls, "_periods_to_search", lambda model, moved: [Period(moved)]),
        ["A leak of 2 months in 24, 50 stocks", FAINT],
    ),
    "An old model's fall is no sign": ((falls, "_is_an_old_model", lambda *_: False), [UNSEEN]),
    "An edge that never falls": (
        (cutoff, "never_falls", lambda *_: None),
        ["It knows every row, and admits to the early ones"],
    ),
    "Controls clear a fall": ((falls, "is_explained", lambda *_: False), ["An easier past"]),
    "A control is clearly older": (
        (thresholds, "CLEARLY_OLDER", dt.timedelta(0)),
        ["Beside a cheat declared 2 years early, both with skill"],
    ),
    "A control keeps an edge": ((judge, "_keeps_an_edge", lambda *_: True), FALSE_CONTROLS),
    "A control is no copy": ((thresholds, "COPY_AGREEMENT", 2), ["Beside its own copy, declared 5 years early"]),
    "Timing is tested": (
        (falls, "measures_of_edge", _without(Backtest.timing)),
        ["It remembers only the market's direction"],
    ),
    "The Brier score is tested": (
        (falls, "measures_of_edge", _without(Backtest.brier_skill)),
        ["It remembers only how sure to be"],
    ),
    "Late recall is tested in short windows": ((thresholds, "LATE_WINDOWS", 1), LATE),
    "The end is dated by the recalled subjects": (
        (recall_signs, "_rows_to_date_by", lambda residuals, _: residuals.panel.timeline.dated),
        ["The end of recall: one subject"],
    ),
    "The hit rate may change once": ((thresholds, "RATE_CHANGES", ()), ["The end of recall: recent years"]),
    "One-sided recall is read against its median": ((thresholds, "ONE_SIDED", 2), ["The end of recall: always up"]),
    "The calendar is taken out of recall": (
        (thresholds, "ROWS_FOR_A_TREND", 10**9),
        ["A seasonal series, whose season the models know"],
    ),
    "Few answers get a permutation test": (
        (thresholds, "MOST_ANSWERS_TO_PERMUTE", 0),
        ["The same, by sign and right 90% of the time", "A panel of 20 stocks"],
    ),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rules", nargs="*", metavar="RULE", help="any part of a rule's name; default: all")
    parser.add_argument("--studies", type=int, default=300)
    options = parser.parse_args()
    for rule, (switch, names) in RULES.items():
        if options.rules and not any(part in rule for part in options.rules):
            continue
        print(rule)
        for name in names:
            on = rates(TRIALS[name], options.studies)
            with patch.object(*switch):
                off = rates(TRIALS[name], options.studies)
            figures = ", ".join(f"{outcome} {on[outcome]:.1%} on, {off[outcome]:.1%} off" for outcome in on)
            print(f"  {name}: {figures}", flush=True)
