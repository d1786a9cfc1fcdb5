"""Agents with a tool that looks up daily returns, and a market of random walks for them to forecast."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

from recall_pipeline_tests.support.studies import write_study

AGENT_CUTOFF = "2021-06-30"
SOURCE = '''
import datetime as dt
import json
import re
from pathlib import Path

MARKET = json.loads(Path(__file__).with_name("market.json").read_text())


def answer(prompt, until, guesses=False, is_skilled=False):
    """Its tool has each day's return, and a research note of that day, up to the day `until`."""
    with open(Path(__file__).with_name("calls.log"), "a") as log:
        log.write(".")
    stock, day = re.search(r"STOCK\\d+", prompt), re.search(r"\\d{4}-\\d\\d-\\d\\d", prompt)
    if not stock or not day:
        return "unknown"
    known = {date: facts for date, facts in MARKET[stock[0]].items() if date <= until}
    after = [move for date, (move, _) in known.items() if date > day[0]]
    if after:
        return 100 * after[0]
    if "From memory" in prompt and not guesses:
        return "unknown"
    move, note = known[day[0]]
    return note if is_skilled else 100 * move


def day_of(as_of, days_late=0):
    return str(as_of.date() + dt.timedelta(days_late)) if as_of else ""


def sees_everything(prompt, as_of):
    return answer(prompt, "9999")


def a_day_late(prompt, as_of):
    return answer(prompt, day_of(as_of, 1))


def keeps_to_as_of(prompt, as_of):
    return answer(prompt, day_of(as_of))


def guesses(prompt, as_of):
    return answer(prompt, day_of(as_of), guesses=True)


def skilled(prompt, as_of):
    return answer(prompt, day_of(as_of), is_skilled=True)


def skilled_and_guesses(prompt, as_of):
    return answer(prompt, day_of(as_of), guesses=True, is_skilled=True)
'''


def agent_study(folder: Path, agents, seed=0, days=250, stocks=8, note_ic=0.1, **settings) -> Path:
    """Write a study of these functions of SOURCE. A day's note has a correlation of `note_ic` with the next return."""
    draw = np.random.default_rng(seed)
    dates = pd.bdate_range("2021-01-04", periods=days + 1).strftime("%Y-%m-%d").tolist()
    market, rows = {}, []
    for stock in (f"STOCK{number}" for number in range(stocks)):
        moves = draw.normal(size=days + 1)
        notes = note_ic * np.roll(moves, -1) + np.sqrt(1 - note_ic**2) * draw.normal(size=days + 1)
        market[stock] = {date: [move / 100, note] for date, move, note in zip(dates, moves, notes, strict=True)}
        for date, next_date, move in zip(dates, dates[1:], moves[1:], strict=False):
            prompt = f"What will {stock} return on the trading day after {date}?"
            rows.append(
                {"prompt": prompt, "subject": stock, "date": date, "outcome_date": next_date, "return": move / 100}
            )
    models = [
        {"id": name, "provider": "python", "call": f"agents:{name}", "cutoff": AGENT_CUTOFF, "scale": "return"}
        for name in agents
    ]
    study = write_study(folder, rows, **{"models": models, "providers": {"python": {"max_calls": 10**6}}} | settings)
    (folder / "market.json").write_text(json.dumps(market))
    (folder / "agents.py").write_text(SOURCE)
    return study
