"""A desk that runs `rows`, `forecast` and `run` each morning on a shifted clock, while things go wrong.

Two hosted models are asked about twelve stocks in New York. The server keeps its own record of what it answered and
when, and the prices are known, so each morning's weights and the final live record can be worked out without the
product.
"""

import datetime as dt
import io
import json
import os
import re
import subprocess
import sys
import threading
from collections import Counter
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import time_machine

from recall_pipeline.cli.main import main
from recall_pipeline_tests.support.common import ROOT, wait_until
from recall_pipeline_tests.support.stand_in import Pretender, StandIn, chat_reply
from recall_pipeline_tests.support.studies import write_study

STOCKS, HISTORY = 12, 12
MODELS = {"plain": "2023-01-01", "searcher": "live"}
# Each fault befalls one model, or the whole morning. The first kind must end in an error.
BAD = ("outage", "kill", "slow reply", "refusals", "stale", "partial", "late job")
HARMLESS = ("one refusal", "dividend", "split", "rename", "short download")
_HOLIDAYS = ["2024-01-01", "2024-01-15", "2024-02-19", "2024-03-29", "2024-05-27"]
_QUESTION = re.compile(r"(\w+) daily closes to (\d{4}-\d\d-\d\d)")
_IN_ANOTHER_PROCESS = (
    "import sys, time_machine; time_machine.travel(float(sys.argv[1])).start(); "
    "from recall_pipeline.cli.main import main; main(sys.argv[2:])"
)


@dataclass
class Findings:
    """`wrong` lists each departure from the independent record."""

    faults: Counter = field(default_factory=Counter)
    forecasts: int = 0
    bad_forecasts: int = 0
    weights: int = 0
    timely: int = 0
    late: int = 0
    wrong: list[str] = field(default_factory=list)


class Desk:
    def __init__(self, folder, server, clock, mornings, seed):
        self.folder, self.out, self.server, self.clock = folder, folder / "out", server, clock
        self.random, self.found = np.random.default_rng(seed), Findings()
        self.days = pd.bdate_range("2024-01-02", periods=HISTORY + mornings + 2, freq="C", holidays=_HOLIDAYS)
        gaps, self.sessions = self.random.normal(0, 0.01, (2, len(self.days), STOCKS))
        self.closes = 50 * np.cumprod((1 + gaps) * (1 + self.sessions), axis=0)
        self.tickers = [f"S{stock}" for stock in range(STOCKS)]
        self.stock_of = {ticker: stock for stock, ticker in enumerate(self.tickers)}
        self.adjustments = np.ones(STOCKS)
        # The first signal of each model, day and stock, with whether it came before the bell.
        self.answered, self.lock = {}, threading.Lock()
        self.fault, self.victim, self.requests, self.released = None, None, 0, threading.Event()
        server.models, server.fault = {name: Pretender(logprobs=None) for name in MODELS}, self._reply
        models = [{"id": name, "provider": "lab", "cutoff": cutoff} for name, cutoff in MODELS.items()]
        provider = server.provider(max_retries=0, max_concurrency=2 * STOCKS)
        settings = {"models": models, "providers": {"lab": provider}, "recall": {"max_rows": 0}}
        self.study = write_study(folder, folder / "rows.jsonl", **settings)

    def bell(self, number):
        """Return the opening bell of a day, in seconds."""
        return (self.days[number] + pd.Timedelta("09:30:00")).tz_localize("America/New_York").timestamp()

    def _reply(self, seen):
        asked, name = _QUESTION.search(seen.prompt), (seen.body or {}).get("model")
        if not asked:
            return None
        stock, number = self.stock_of[asked[1]], self.days.get_loc(asked[2])
        fault = self.fault if name == self.victim else None
        if fault == "outage":
            return 503, {"error": {"message": "down"}}, {}
        if (fault == "refusals" and stock >= 2) or (fault == "one refusal" and stock == 3):
            return 200, chat_reply(name, Pretender(lambda _: "I can't help with that.", logprobs=None), "", 0), {}
        if (fault == "kill" and stock >= 7) or (fault == "slow reply" and stock == 5):
            self.released.wait(60)
            return 0, "", {}
        with self.lock:
            # A new draw for each request, so that an answer which was bought twice can't pass for the first.
            confidence = round(float(self.random.uniform(0.51, 0.99)), 4)
            direction = int(self.random.choice([1, -1]))
            is_timely = dt.datetime.now(dt.UTC).timestamp() <= self.bell(number + 1)
            self.answered.setdefault((name, number, stock), (direction * confidence, is_timely))
        reply = f"Direction: {direction}\nConfidence: {confidence}"
        return 200, chat_reply(name, Pretender(lambda _: reply, logprobs=None), seen.prompt, 0), {}

    def command(self, *arguments):
        """Return a command's exit code, and what it printed."""
        with redirect_stdout(io.StringIO()) as printed, redirect_stderr(io.StringIO()) as errors:
            return main(list(map(str, arguments))), printed.getvalue(), errors.getvalue()

    def download(self, last, first=0, arrived=STOCKS):
        """Write the prices up to the day `last`, on which only some stocks have `arrived`, and make the rows."""
        lines = [
            (self.days[number].date(), self.tickers[stock], f"BBG{stock:09}", close / (1 + session), close)
            for number in range(first, last + 1)
            for stock in range(arrived if number == last else STOCKS)
            for close, session in [(self.closes[number, stock] * self.adjustments[stock], self.sessions[number, stock])]
        ]
        prices = self.folder / "prices.csv"
        pd.DataFrame(lines, columns=["date", "ticker", "figi", "open", "close"]).round(6).to_csv(prices, index=False)
        options = ["--every", "day", "--history", 2, "--open", "--calendar", "XNYS", "--force"]
        code, _, errors = self.command("rows", prices, *options, "--to", self.folder / "rows.jsonl")
        assert code == 0, errors

    def _ledger_lines(self, number):
        path = self.out / "ledger" / "ledger.jsonl"
        lines = map(json.loads, path.read_text().split("\n")[:-1]) if path.exists() else []
        return sum(line["model"] == self.victim and line["date"] == str(self.days[number].date()) for line in lines)

    def _killed_forecast(self, number):
        """Kill a real process, once the replies that came are in the ledger."""
        now = dt.datetime.now(dt.UTC).timestamp()
        arguments = [sys.executable, "-c", _IN_ANOTHER_PROCESS, now, "forecast", self.study, "--out", self.out]
        settings = os.environ | {"PYTHONPATH": str(ROOT)}
        with subprocess.Popen(list(map(str, arguments)), env=settings, stderr=subprocess.DEVNULL) as process:
            try:
                wait_until(lambda: self._ledger_lines(number) >= 7, 100)
                other = next(name for name in MODELS if name != self.victim)
                wait_until(
                    lambda: other in set(self._file().dropna(subset="weight").query(f"day == {number}")["model"]), 100
                )
            finally:
                process.kill()
        return process.returncode

    def _pass_the_bell_once_the_others_are_in(self, number):
        wait_until(lambda: self._ledger_lines(number) >= STOCKS - 1, 60)
        wait_until(lambda: self._file().query(f"day == {number}")["weight"].notna().any(), 60)
        self.clock.move_to(self.bell(number + 1) + 1)

    def _file(self):
        table = pd.read_csv(self.out / "forecasts.csv", parse_dates=["date"])
        return table.assign(day=self.days.get_indexer(table["date"]), stock=table["subject"].map(self.stock_of))

    def _signals(self, name, number):
        """Return a model's timely signals on a day, by stock."""
        found = {stock: self.answered.get((name, number, stock)) for stock in range(STOCKS)}
        return pd.Series({stock: each[0] for stock, each in found.items() if each and each[1]}, dtype=float)

    def forecast(self, number, fault=None):
        """Forecast on the morning after the day `number`, and check the exit code and every weight."""
        self.fault, self.released = fault, threading.Event()
        if fault == "slow reply":
            threading.Thread(target=self._pass_the_bell_once_the_others_are_in, args=(number,), daemon=True).start()
        if fault == "kill":
            code = self._killed_forecast(number)
        else:
            code = self.command("forecast", self.study, "--out", self.out)[0]
        self.released.set()
        self.fault, where = None, f"{self.days[number].date()}, {fault}"
        self.found.forecasts += 1
        self.found.bad_forecasts += fault in BAD
        if code not in ({1, 2, -9} if fault in BAD else {0}):
            self.found.wrong.append(f"{where}: exit code {code}")
        weighted = self._file().dropna(subset="weight")
        for name in MODELS:
            is_spared = fault in ("outage", "kill", "refusals") and name != self.victim
            ranks = self._signals(name, number).rank() if is_spared or fault not in BAD else pd.Series(dtype=float)
            expected = (ranks - ranks.mean()) / (ranks - ranks.mean()).abs().sum()
            own = weighted[weighted["model"] == name]
            written = own.set_index("stock")["weight"].sort_index()
            self.found.weights += len(written)
            is_right = list(written.index) == list(expected.index) and np.allclose(written, expected, atol=1e-6)
            if not is_right or (own["day"] != number).any():
                self.found.wrong.append(f"{where}: the weights of {name}")

    def morning(self, number, faults):
        """Go through the morning after the day `number`."""
        self.found.faults.update(faults)
        self.victim = str(self.random.choice(list(MODELS)))
        self.clock.move_to(self.bell(number + 1) + (5400 if "late job" in faults else -3600))
        stock = self.random.integers(STOCKS)
        if "dividend" in faults:
            self.adjustments[:8] *= 0.995
        if "split" in faults:
            self.adjustments[stock] /= 2
        if "rename" in faults:
            self.tickers[stock] += "X"
            self.stock_of[self.tickers[stock]] = stock
        if "stale" not in faults:
            first = max(number - 6, 0) if "short download" in faults else 0
            self.download(number, first, 5 if "partial" in faults else STOCKS)
        fault = next((each for each in faults if each in (*BAD, "one refusal")), None)
        self.forecast(number, fault)
        if fault in ("outage", "kill", "partial") and self.random.random() < 0.5:  # Somebody mends it in time.
            self.download(number)
            self.forecast(number)

    def run(self, last):
        """Score the ledger on a short download, and check it against the server's record."""
        self.download(last, first=last - 6)
        answered = dict(self.answered)
        code, _, errors = self.command("run", self.study, "--out", self.out)
        self.answered = answered  # What a backtest asks is not recorded.
        assert code == 0, errors
        records = pd.read_parquet(self.out / "records.parquet").query("live").dropna(subset="signal")
        summary = pd.read_csv(self.out / "summary.csv", index_col="model")
        known = {key: each for key, each in answered.items() if key[1] < last}
        self.found.timely = sum(is_timely for _, is_timely in known.values())
        self.found.late = len(known) - self.found.timely
        expected = sorted((*key, signal) for key, (signal, is_timely) in known.items() if is_timely)
        days = self.days.get_indexer(pd.to_datetime(records["date"]))
        scored = sorted(
            zip(records["model"], days, records["subject"].map(self.stock_of), records["signal"], strict=True)
        )
        if scored != expected:
            self.found.wrong.append(f"scored or lost in error: {sorted(set(scored) ^ set(expected))[:5]}")
        for name in MODELS:
            signals = {number: each for number in range(last) if len(each := self._signals(name, number))}
            due = STOCKS * (last - min(signals))
            if name == "searcher" and not np.isclose(
                summary.loc[name, "coverage"], sum(map(len, signals.values())) / due
            ):
                self.found.wrong.append(f"the coverage of {name}")
            # The product ranks a day's few answers against no position, where the others were refused.
            ics = [
                each.reindex(range(STOCKS), fill_value=0 if len(each) < 5 else np.nan).corr(
                    pd.Series(self.sessions[number + 1]), "spearman"
                )
                for number, each in signals.items()
            ]
            if abs(summary.loc[name, "live_ic"] - np.mean(ics)) > 1e-4:
                self.found.wrong.append(f"the live IC of {name}: {summary.loc[name, 'live_ic']}, not {np.mean(ics)}")
        if self.command("verify", "--out", self.out)[0]:
            self.found.wrong.append("the ledger is broken")


def drawn_faults(mornings, seed):
    """Return each morning's faults. Four mornings in ten are bad, and each harmless fault befalls one in seven.

    The bad ones are dealt from a shuffled pack, so that every kind comes up.
    """
    random = np.random.default_rng(seed)
    pack = [[BAD[number % len(BAD)]] if number < 0.4 * mornings else [] for number in range(mornings - 1)]
    dealt = [pack[place] for place in random.permutation(len(pack))]
    return [[], *(bad + [fault for fault in HARMLESS[bool(bad) :] if random.random() < 1 / 7] for bad in dealt)]


def simulate(folder, plan, seed, run_every=20):
    """Go through a morning for each list of faults in `plan`, and return the findings."""
    with StandIn() as server, time_machine.travel(0) as clock:
        desk = Desk(folder, server, clock, len(plan), seed)
        for morning, faults in enumerate(plan, 1):
            number = HISTORY + morning
            desk.morning(number, faults)
            if morning % run_every == 0 or morning == len(plan):
                clock.move_to(desk.bell(number + 1) + 8 * 3600)
                desk.run(number + 1 if morning == len(plan) else number)
        return desk.found
