"""Studies of any shape on random walks, with signals that use only the past, and signals with a true edge."""

from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
import pandas as pd

from recall_pipeline.metrics.backtest import Backtest
from recall_pipeline.metrics.panel import Panel
from recall_pipeline.stats.estimates import ALPHA
from recall_pipeline.stats.periods import ALWAYS
from recall_pipeline.stats.ranks import centred, quantiles

FIRST_DAY = np.datetime64("2015-01-05")
SECTORS = 5
DAILY_MOVE = 0.02
# The bars before the first entry, which the signals look back on.
HISTORY = 24
# For each number of bars a day, the seconds into the day at which they start.
CLOCKS = {1: [86_399], 2: [34_200, 86_399], 6: [3600 * hour for hour in range(10, 16)]}


@dataclass(frozen=True)
class Shape:
    """`rows_a_day` is the mean number of rows on an ordinary day, or None for every subject at every bar. On one day
    in 20 there are `busy_day` rows. Horizons count bars. `market` and `sector` are shares of a move's variance, and
    `drift` is in deviations a day. With `once`, no subject has a second row."""

    days: int = 250
    subjects: int = 30
    bars: int = 1
    rows_a_day: float | None = None
    busy_day: int = 0
    once: bool = False
    repeats: bool = False
    changing_universe: bool = False
    horizons: tuple[int, ...] = (1,)
    yes_no: bool = False
    market: float = 0.25
    sector: float = 0.15
    drift: float = 0.0
    fat_tails: bool = False


SPARSE_NEWS = Shape(days=500, subjects=200, rows_a_day=2, busy_day=25)
QUESTIONS = Shape(
    days=500, subjects=800, rows_a_day=1.6, once=True, horizons=tuple(range(5, 261)), yes_no=True, market=0, sector=0
)
SHAPES = {
    "A daily panel": Shape(drift=0.05),
    "A changing universe, with fat tails": Shape(changing_universe=True, fat_tails=True),
    "A panel held for 21 days": Shape(days=500, horizons=(21,)),
    "A panel with mixed horizons": Shape(horizons=(1, 5, 10)),
    "One series": Shape(days=500, subjects=1, drift=0.05),
    "One series held for 10 days": Shape(days=500, subjects=1, horizons=(10,)),
    "Hourly bars, 8 stocks": Shape(days=60, subjects=8, bars=6),
    "Hourly bars, one series": Shape(days=120, subjects=1, bars=6, fat_tails=True),
    "Events at the open and the close": Shape(subjects=20, bars=2, rows_a_day=12, repeats=True, horizons=(1, 2)),
    "Sparse news with busy days": SPARSE_NEWS,
    "Sparse news held for 20 days": Shape(days=750, subjects=100, rows_a_day=2, repeats=True, horizons=(20,)),
    "Unrelated yes/no questions": QUESTIONS,
    "Yes/no questions that are asked again": Shape(
        days=500, subjects=150, rows_a_day=2, horizons=(20, 60, 120), yes_no=True, market=0, sector=0
    ),
    "Yes/no questions that share hidden sectors": replace(QUESTIONS, sector=0.15),
    "Yes/no questions on one market, each asked once": replace(QUESTIONS, subjects=400, horizons=(1, 5), market=0.5),
    "The same, with ten a day": replace(QUESTIONS, days=60, subjects=600, horizons=(1, 5), market=0.5),
}


def random_shape(seed):
    """Each feature is drawn on its own, so most of these shapes are ones that nobody thought of."""
    draw = np.random.default_rng([seed, 1])

    def one_of(*options):
        return options[draw.integers(len(options))]

    bars, is_sparse = one_of(1, 1, 2, 6), one_of(True, False)
    return Shape(
        days=one_of(120, 250, 500) if is_sparse or bars == 1 else one_of(60, 120),
        subjects=one_of(10, 50, 200) if is_sparse else one_of(1, 3, 8, 30),
        bars=bars,
        rows_a_day=one_of(0.7, 2, 8) if is_sparse else None,
        busy_day=one_of(0, 25) if is_sparse else 0,
        repeats=one_of(True, False, False),
        changing_universe=one_of(True, False, False),
        horizons=one_of((1,), (1,), (2,), (5,), (1, 3, 10), (20,)),
        yes_no=one_of(True, False, False, False),
        market=one_of(0, 0.2, 0.5),
        sector=one_of(0, 0.1, 0.3),
        drift=one_of(0, 0, 0.05),
        fat_tails=one_of(True, False),
    )


class Study:
    """One draw of a shape. `moves` may give real returns, with a line a bar and a column a subject."""

    def __init__(self, shape, seed, moves=None, sectors=None):
        self.shape, self.random = shape, np.random.default_rng([seed, 2])
        self.sectors = np.arange(shape.subjects) % SECTORS if sectors is None else sectors
        self.levels = (self._moves() if moves is None else moves).cumsum(axis=0)
        self.bar, self.subject = self._rows()
        self.horizon = self.random.choice(shape.horizons, len(self.bar))
        if shape.repeats:
            self._repeat_some_rows()
        self.returns = self.change(self.levels, self.bar, self.bar + self.horizon)

    def change(self, levels, start, end):
        return levels[HISTORY + end, self.subject] - levels[HISTORY + start, self.subject]

    def _moves(self):
        shape = self.shape
        size = HISTORY + shape.days * shape.bars + max(shape.horizons), 1 + SECTORS + shape.subjects
        draws = self.random.standard_t(3, size) / np.sqrt(3) if shape.fat_tails else self.random.standard_normal(size)
        moves = (
            np.sqrt(shape.market) * draws[:, :1]
            + np.sqrt(shape.sector) * draws[:, 1 + self.sectors]
            + np.sqrt(1 - shape.market - shape.sector) * draws[:, 1 + SECTORS :]
        )
        return DAILY_MOVE * (moves / np.sqrt(shape.bars) + shape.drift / shape.bars)

    def _rows(self):
        shape, random, bars = self.shape, self.random, self.shape.days * self.shape.bars
        if shape.once:
            return np.sort(random.integers(bars, size=shape.subjects)), np.arange(shape.subjects)
        if shape.rows_a_day is None:
            bar, subject = np.divmod(np.arange(bars * shape.subjects), shape.subjects)
        else:
            counts = random.poisson(shape.rows_a_day, shape.days)
            if shape.busy_day:
                counts[random.random(shape.days) < 1 / 20] = shape.busy_day
            bar = np.sort(
                np.arange(shape.days).repeat(counts) * shape.bars + random.integers(shape.bars, size=counts.sum())
            )
            subject = random.integers(shape.subjects, size=len(bar))
        if shape.changing_universe and shape.subjects > 1:
            listed = random.uniform(-0.5, 0.5, shape.subjects) * bars
            kept = (bar >= listed[subject]) & (bar < listed[subject] + bars)
            bar, subject = bar[kept], subject[kept]
        return bar, subject

    def _repeat_some_rows(self):
        """One subject in five gets several headlines at a time."""
        copies = np.where(self.subject % 5 == 0, self.random.integers(1, 6, len(self.bar)), 1)
        self.bar, self.subject, self.horizon = (each.repeat(copies) for each in (self.bar, self.subject, self.horizon))

    def _times(self, bars):
        days = np.busday_offset(FIRST_DAY, bars // self.shape.bars)
        return days, days + np.array(CLOCKS[self.shape.bars], "m8[s]")[bars % self.shape.bars]

    @cached_property
    def rows(self):
        """As the readers give them."""
        (dates, entries), (outcome_dates, exits) = self._times(self.bar), self._times(self.bar + self.horizon)
        return pd.DataFrame(
            {
                "date": dates,
                "earliest": dates,
                "outcome_date": outcome_dates,
                "entry_time": entries,
                "exit_time": exits,
                "horizon": 0,
                "subject": np.char.add("S", self.subject.astype(str)),
                "target_direction": np.where(self.returns > 0, 1, -1),
                "return": np.nan if self.shape.yes_no else self.returns,
                "yes_no": self.shape.yes_no,
            }
        )

    @cached_property
    def panel(self):
        return Panel.of(self.rows)

    def noise(self):
        return self.random.standard_normal(len(self.bar))

    def fade(self):
        """Against the move since the day's first bar, or else against the last bar's."""
        return -self.change(self.levels, self.bar - np.maximum(self.bar % self.shape.bars, 1), self.bar)

    def momentum(self):
        return self.change(self.levels, self.bar - 20, self.bar)

    def price_level(self):
        return -self.levels[HISTORY + self.bar, self.subject]

    def sector_tilt(self):
        return self.random.standard_normal(self.sectors.max() + 1)[self.sectors[self.subject]] + 0.3 * self.noise()

    def constant_lean(self):
        return 1 + self.noise()

    def skilled(self, correlation):
        """Half of its error is new on each row. The other half lasts as long as the row's horizon."""
        errors = self.random.standard_normal(self.levels.shape).cumsum(axis=0)
        lasting = self.change(errors, self.bar, self.bar + self.horizon) / np.sqrt(self.horizon)
        news = self.returns / np.sqrt(self.horizon)
        error = (lasting + self.noise()) / np.sqrt(2)
        return correlation * news / news.std() + np.sqrt(1 - correlation**2) * error

    def pooled_statistic(self, signal):
        """The rank correlation over all bets, with the market taken out wherever a moment has enough rows for that."""
        bets = pd.DataFrame({"bar": self.bar, "subject": self.subject, "horizon": self.horizon})
        bets = bets.assign(signal=signal, outcome=self.panel.outcomes).groupby(list(bets), as_index=False).mean()
        bar, one = bets["bar"].to_numpy(), np.zeros(len(bets), int)
        groups = np.where((np.bincount(bar)[bar] >= 5) & (self.shape.market > 0), bar + 1, 0)
        said, true = (centred(quantiles(bets[name].to_numpy(), one), groups) for name in ("signal", "outcome"))
        return said @ true / np.sqrt((said @ said) * (true @ true))


WITHOUT_SKILL = (Study.fade, Study.momentum, Study.price_level, Study.sector_tilt, Study.constant_lean)


def shows_edge(estimate):
    """As the leaderboard decides it for one model."""
    return 2 * estimate.p_positive < ALPHA


def without_skill(study, make):
    backtest = Backtest(study.panel, make(study))
    ic, book = backtest.ic(ALWAYS).estimate, backtest.performance(ALWAYS)
    found = {"edge shown": shows_edge(ic), "IC covered": ic.interval().lo <= 0 <= ic.interval().hi}
    if book and not study.shape.drift:  # A lean earns the drift, so there the true ratio isn't 0.
        found["Sharpe covered"] = book.sharpe.lo <= 0 <= book.sharpe.hi
    return found


def no_skill_in(shape, seed):
    """Each signal in turn, on the same rows."""
    study = Study(shape, seed)
    return {
        f"{make.__name__}: {name}": outcome
        for make in WITHOUT_SKILL
        for name, outcome in without_skill(study, make).items()
    }


def no_skill_in_a_random_shape(seed):
    return without_skill(Study(random_shape(seed), seed), WITHOUT_SKILL[seed % len(WITHOUT_SKILL)])


@cache
def _known_design(shape, studies=1000):
    """The pooled statistic's true critical value in this shape, and the skill that passes it four times in five."""
    nothing, some = [], []
    for seed in range(studies):
        study = Study(shape, 10**6 + seed)
        nothing.append(study.pooled_statistic(study.skilled(0)))
        if seed < studies // 10:
            some.append(study.pooled_statistic(study.skilled(0.3)))
    deviation = np.sqrt(np.mean(np.square(nothing)))
    return 1.96 * deviation, 2.8 * deviation * 0.3 / np.mean(some)


def edge_of(shape, ic, seed):
    """A rank correlation is about 0.95 of the plain one, and with a yes/no outcome about 0.78 of it."""
    study = Study(shape, seed)
    found = Backtest(study.panel, study.skilled(ic / (0.78 if shape.yes_no else 0.95))).ic(ALWAYS).estimate
    return {"edge shown": shows_edge(found), "mean IC": found.value}


def edge_in(shape, seed):
    critical_value, correlation = _known_design(shape)
    study = Study(shape, seed)
    signal = study.skilled(correlation)
    return {
        "edge shown": shows_edge(Backtest(study.panel, signal).ic(ALWAYS).estimate),
        "by a test that knows the design": study.pooled_statistic(signal) > critical_value,
    }
