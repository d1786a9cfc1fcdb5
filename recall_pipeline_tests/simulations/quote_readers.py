"""Agents that may see the present, on random walks that are quoted around the clock.

The rows come from the command `rows`. Many studies share one file and one ledger, each with twelve stocks of its own.
"""

import io
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple

import exchange_calendars
import numpy as np
import pandas as pd
import time_machine

from recall_pipeline.cli.main import main
from recall_pipeline.forward.kept_rows import question_hashes, update_kept_rows
from recall_pipeline.forward.ledger import Ledger
from recall_pipeline.forward.live_record import live_panel, record_of
from recall_pipeline.forward.live_rows import live_answers
from recall_pipeline.forward.matching import StudyRows
from recall_pipeline.metrics.backtest import Backtest
from recall_pipeline.metrics.panel import Panel
from recall_pipeline.rows.reader import read_rows
from recall_pipeline.store import Store
from recall_pipeline.study.layout import Layout
from recall_pipeline.study.sources import Source

STOCKS, DAYS, STEP = 12, 60, pd.Timedelta(minutes=30)
# Each calendar, with its own time zone. The days are in Sydney's summer, when it opens before midnight in UTC.
MARKETS = {"XNYS": "America/New_York", "XTKS": "Asia/Tokyo", "XASX": "Australia/Sydney", "24/7": "UTC"}
_START = pd.Timestamp("2024-01-01")
_SOURCE = Source(id="agent", name="agent")


class Setting(NamedTuple):
    market: str
    has_calendar: bool
    has_opens: bool
    timezone: str = "UTC"


SETTINGS = [
    Setting(market, has_calendar, has_opens, timezone)
    for market, own_zone in MARKETS.items()
    for has_calendar, timezone in dict.fromkeys([(True, "UTC"), (False, "UTC"), (False, own_zone)])
    for has_opens in (False, True)
]


class Walks:
    """Prices at every half hour, and the rows that a daily download of them gives."""

    def __init__(self, folder, setting, studies, seed):
        self.folder, self.setting, self.random = folder, setting, np.random.default_rng(seed)
        bells = exchange_calendars.get_calendar(setting.market).schedule.loc["2024-01-08":].head(DAYS + 2)
        opens, closes = (bells[name].dt.tz_localize(None) for name in ("open", "close"))
        steps = (closes.iloc[-1] - _START) // STEP + 200
        self.prices = 50 * np.exp(self.random.normal(0, 0.002, (steps, STOCKS * studies)).cumsum(axis=0))
        columns = {
            name: self.prices[(times - _START) // STEP].ravel() for name, times in (("open", opens), ("close", closes))
        }
        if setting.market == "24/7":  # A day's first trade is a spread away from the last one, and no copy of it.
            columns["open"] *= np.exp(self.random.normal(0, 1e-4, len(columns["open"])))
        names = pd.MultiIndex.from_product(
            [bells.index, [f"S{n}" for n in range(STOCKS * studies)]], names=["date", "ticker"]
        )
        pd.DataFrame(columns, names)[["open", "close"][not setting.has_opens :]].round(4).to_csv(folder / "prices.csv")
        options = [
            "--every",
            "day",
            "--history",
            "1",
            *(["--calendar", setting.market] if setting.has_calendar else []),
        ]
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()) as errors:
            code = main(["rows", str(folder / "prices.csv"), *options, "--force", "--to", str(folder / "rows.jsonl")])
        assert code == 0, errors.getvalue()
        self.rows = read_rows(folder / "rows.jsonl", Layout(timezone=setting.timezone))
        self.stock = self.rows["subject"].str[1:].astype(int).to_numpy()
        self.close = self.rows["date"].map(closes)
        self.next_open, self.next_close = (self.rows["outcome_date"].map(times) for times in (opens, closes))

    def quote(self, times):
        return self.prices[((times - _START) // STEP).to_numpy(), self.stock]

    def records(self, signal, times, sees_present=True):
        """Seal each row's signal at its time, and return each study's live record."""
        rows, ledger = self.rows, Ledger.of(Store.at(self.folder / f"out-{self.random.integers(2**32)}"))
        answers = rows.assign(question=question_hashes(_SOURCE, rows), signal=signal, direction=1.0, probability=np.nan)
        answers = answers.assign(model="agent", answered_as="agent", revision="", code="", wording="")
        for moment, some in answers.assign(sees_present=sees_present).groupby(times):
            with time_machine.travel(moment.tz_localize("UTC").timestamp(), tick=False):
                ledger.append(some)
        study = StudyRows.of(rows, rows.head(0), self.setting.timezone)
        live = live_answers(ledger.lines(), update_kept_rows(ledger, study, [_SOURCE]))
        scored = live.answers["signal"].reindex(rows.index)
        return [
            record_of(Backtest(live_panel(Panel.of(own), own), scored[own.index].to_numpy()), live.counts)
            for _, own in rows.groupby(self.stock // STOCKS)
        ]


def quote_reader(folder, setting, studies, seed, sees_present=True):
    """Return the live records of an agent that answers as late as it may, with the move since its row's close."""
    walks = Walks(folder, setting, studies, seed)
    times = (walks.rows["deadline"] - pd.Timedelta(seconds=1)).dt.floor(STEP)
    return walks.records(walks.quote(times) / walks.quote(walks.close) - 1, times, sees_present)


def foreseer(folder, setting, studies, seed):
    """Return the live records of an agent that knows a little of the next session, and its true mean IC."""
    walks = Walks(folder, setting, studies, seed)
    session = pd.Series(walks.quote(walks.next_close) / walks.quote(walks.next_open) - 1)
    signal = 0.15 * session / session.std() + walks.random.normal(size=len(session))
    books = [walks.rows["date"], walks.stock // STOCKS]
    true_ic = signal.groupby(books).rank().corr(session.groupby(books).rank())
    times = np.minimum(walks.close + 2 * STEP, walks.rows["deadline"] - 3 * STEP)
    return walks.records(signal, times), true_ic
