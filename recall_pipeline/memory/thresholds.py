"""Every number of the memory policy, with its reason. `python -m benchmarks.memory_rules` shows what each rule buys."""

import datetime as dt

# --- Significance levels. They hold for one model, and are not corrected for the number of models in a study. ---

# An honest model's chance of showing each sign. The calibrator's link has its own, in mia/link.py.
SIGN_ALPHA = 0.0025
# Every model is tested for late recall, and a false alarm there calls it contaminated, so that sign needs more.
LATE_RECALL_ALPHA = 0.001
# Moving a cutoff accuses nobody and costs only rows, so it needs less.
MOVE_ALPHA = 0.005
# The chance of overlooking a short leak, because the edge seems to have fallen at the declared cutoff already.
FALLEN_ALPHA = 0.01
# Calling a mask leaky costs only a figure, so it needs less still.
LEAK_ALPHA = 0.01

# --- The cutoff ---

# Memory fades before it stops, so its estimated end is early by up to this.
MARGIN = dt.timedelta(days=365)
# A model is taken to be older than the rows only if a fall comes this long after its declared cutoff.
CLEARLY_OLDER = dt.timedelta(days=3 * 366)
# No forecaster of markets comes near these ICs, over time and across subjects.
IMPOSSIBLE_IC, IMPOSSIBLE_IC_ACROSS_SUBJECTS = 0.6, 0.4

# --- Recall ---

# With fewer answers, even a perfect match is no rarer than SIGN_ALPHA.
FEWEST_ANSWERS = 6
# Up to this many answers the normal tail is too thin, so the p-value comes from permutations.
MOST_ANSWERS_TO_PERMUTE = 30
# A short leak is lost among all the later questions, so the first half, quarter and eighth of them are tested too.
LATE_WINDOWS = 4
# The rows that a subject needs before each part of its calendar is fitted: about four for each coefficient.
ROWS_FOR_A_TREND, ROWS_FOR_A_SEASON, ROWS_FOR_EACH_MONTH = 12, 24, 48
# Models know recent years better than old ones, so the hit rate may change once, at one of these shares of the way.
RATE_CHANGES = (1 / 3, 2 / 3)
# A model that recalls one direction this often is read against its own median.
ONE_SIDED = 0.9

# --- Falls ---

# The answers that each side of a cutoff needs for inflation to be measured, and that a check of a mask needs.
FEWEST_ROWS_A_SIDE, FEWEST_MASKED_ROWS = 10, 20
# A fall is taken to lie among live answers if this share of the answers before it, since the first live one, are live.
MOSTLY_LIVE = 0.9
# A control that agrees with a model this often is the same model under another date.
COPY_AGREEMENT = 0.95
# Text drifts with time, so a masked prompt may look a little familiar with no memory at all.
FAMILIAR_AUC = 0.6

# --- What `no sign` must rule out ---

# The faintest memory that we have seen in a real model is right 69% of the time, which is a correlation near 0.4.
MOST_RECALL = 0.3
# Inflation must be under this share of the backtest's IC, or under an IC that is too small to trade.
MOST_INFLATION_SHARE, NEGLIGIBLE_INFLATION = 0.5, 0.02
