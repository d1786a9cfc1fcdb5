"""Studies whose prompts are honest or leak by construction, for the error rates of `leaky-rows`."""

import numpy as np
import pandas as pd

from recall_pipeline.leaks.hindsight import find_hindsight

UPS, DOWNS = ["soars", "jumped", "rallies", "rose"], ["plunges", "fell", "slumps", "tumbled"]
SHAPES = ("panel", "events", "prices", "returns")


def market(rng, days, stocks, drift):
    """Fat-tailed daily returns with a common factor and clustered volatility. Each adds `drift` of the one before."""
    level = np.zeros((days, stocks))
    for day in range(1, days):
        level[day] = 0.95 * level[day - 1] + 0.12 * rng.normal(size=stocks)
    own = rng.standard_t(4, (days, stocks)) * np.exp(level) * rng.uniform(0.005, 0.015, stocks)
    returns = np.clip(own + 0.006 * rng.standard_t(4, (days, 1)), -0.4, 0.4)
    for day in range(1, days):
        returns[day] += drift * returns[day - 1]
    return returns


def headline(rng, move, noise):
    """A text about a move, which may mistake its direction and often gives its size."""
    word = (UPS if move + noise * rng.normal() > 0 else DOWNS)[rng.integers(4)]
    size = ["", "", "", f" {abs(move):.1%}", f" {abs(move):.0%}", f" ({move:+.0%})"][rng.integers(6)]
    return f"The stock {word}{size}."


def stated(form, move, price):
    return {
        "percent": f" It returned {move:+.2%}.",
        "rounded": f" A change of {abs(move):.1%} followed.",
        "fraction": f" ret={move:.4f}",
        "price": f" It closed at {price:.2f}.",
    }[form]


def study(seed, shape, drift=0.0, lag=1, stating=0.0, form="percent", days=None, stocks=None):
    """Rows whose texts describe the move `lag` days before their own. A share `stating` also state their outcome."""
    rng = np.random.default_rng(seed)
    days, stocks = days or int(rng.choice([120, 250, 500])), stocks or int(rng.choice([1, 4, 12]))
    tick = rng.choice([0.01, 0.01, 0.05, 0.125])
    prices = rng.uniform(20, 300, stocks) * np.cumprod(1 + market(rng, days + 6, stocks, drift), axis=0)
    prices = np.maximum(np.round(prices / tick), 1) * tick
    returns = prices[1:] / prices[:-1] - 1
    dates = pd.bdate_range("2020-01-01", periods=days + 6).to_numpy("M8[s]")
    with_text, noise = rng.choice([0.1, 0.3, 0.8]), rng.choice([0.003, 0.02, 0.06])
    lines = []
    for day, stock in np.ndindex(days, stocks):
        day += 4
        text = headline(rng, returns[day - lag, stock], noise) if rng.random() < with_text else ""
        if shape == "events" and not text:
            continue
        if shape == "prices" or form == "price":
            text += " Closes: " + ", ".join(f"{each:.2f}" for each in prices[day - 3 : day + 1, stock]) + "."
        elif shape == "returns":
            text += " Returns: " + ", ".join(f"{each:+.2%}" for each in returns[day - 4 : day, stock]) + "."
        if rng.random() < stating:
            text += stated(form, returns[day, stock], prices[day + 1, stock])
        lines.append((f"S{stock} {day}", dates[day], dates[day + 1], f"S{stock}", text, returns[day, stock]))
    rows = pd.DataFrame(lines, columns=["row_id", "date", "outcome_date", "subject", "prompt", "return"])
    end_of_day = pd.Timedelta(seconds=86_399)
    return rows.assign(
        prompt=rows["prompt"] + " Will it rise or fall?",
        target_direction=np.sign(rows["return"]),
        entry_time=rows["date"] + end_of_day,
        exit_time=rows["outcome_date"] + end_of_day,
        earliest=rows["date"],
        horizon=0,
        yes_no=False,
    )


def is_flagged(rows):
    return bool(find_hindsight(rows).leaks)


def honest(trials, drift, **size):
    """The number of honest studies that are flagged, of each shape in turn."""
    return sum(is_flagged(study(seed, SHAPES[seed % 4], drift, **size)) for seed in range(trials))


def stating(trials, form, **size):
    """The number of studies that are flagged when 5% of their prompts state the outcome."""
    shapes = ("panel", "prices", "returns")
    return sum(is_flagged(study(seed, shapes[seed % 3], stating=0.05, form=form, **size)) for seed in range(trials))
