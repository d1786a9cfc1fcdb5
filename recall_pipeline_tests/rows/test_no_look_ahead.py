"""Rewrite one side of a moment, and see that what must lie on the other side stays the same."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from recall_pipeline.market.events import event_rows
from recall_pipeline.market.options import PriceLayout, RowRecipe, TextLayout
from recall_pipeline.market.prices.price_series import read_prices
from recall_pipeline.market.read_log import ReadLog
from recall_pipeline.market.sessions import exchange_calendar
from recall_pipeline.market.steps import step_rows
from recall_pipeline.market.subject_rows import STEPS, rows_of
from recall_pipeline.market.texts import TextReader

# Thanksgiving, two half days, Christmas and the end of summer time.
FIRST, LAST = "2024-10-01", "2025-01-31"
ZONE = "America/New_York"
CALENDAR = exchange_calendar("XNYS", "2024-09-17", LAST)
SCHEDULE = CALENDAR.schedule[FIRST:]
OPENS, CLOSES = (pd.DatetimeIndex(SCHEDULE[bell]) for bell in ("open", "close"))
ABSENT = st.sets(st.integers(1, len(SCHEDULE) - 2), max_size=15)
HALF_HOURS = pd.date_range(FIRST, LAST, freq="30min", tz="UTC")
TIMES = st.integers(0, 999).map(lambda seed: HALF_HOURS[np.random.default_rng(seed).choice(len(HALF_HOURS), 200)])


@pytest.fixture(autouse=True)
def one_calendar(monkeypatch):
    """Making it again for each example would take most of the time."""
    monkeypatch.setattr("recall_pipeline.market.sessions.exchange_calendar", lambda *_: CALENDAR)


def build(folder, recipe, absent, times, changed, factor):
    """Prices are multiplied, and texts reworded, at the moments that `changed` picks."""
    draw = np.random.default_rng(0)
    opens, closes = draw.uniform(50, 60, (2, len(SCHEDULE))).round(2)
    opens, closes = np.where(changed(OPENS), factor * opens, opens), np.where(changed(CLOSES), factor * closes, closes)
    # A later dividend restates every adjusted close.
    prices = pd.DataFrame({"date": SCHEDULE.index, "open": opens, "close": closes, "adj close": closes / factor})
    prices.drop(index=list(absent)).to_csv(folder / "S.csv", index=False)
    news = [(time.isoformat(), f"text {n} {factor if changed(time) else ''}") for n, time in enumerate(times)]
    pd.DataFrame(news, columns=["date", "text"]).to_csv(folder / "news.csv", index=False)
    layout, read_log, events = PriceLayout(timezone=ZONE), ReadLog(), bool(recipe.calendar)
    series = read_prices([folder / "S.csv"], layout, recipe, read_log)
    texts = TextReader(TextLayout(), layout, ["S"], read_log, events).read([folder / "news.csv"])
    return list(rows_of((event_rows if events else step_rows)(series, texts, recipe, read_log), recipe))


def entry(row):
    return SCHEDULE[row.get("entry", "close")][row["date"]]


STEP_RECIPES = st.builds(
    RowRecipe, every=st.sampled_from(list(STEPS)), horizon=st.integers(1, 2), history=st.integers(1, 3)
)
EVENT_RECIPES = st.builds(
    RowRecipe, every=st.just("day"), calendar=st.just("XNYS"), horizon=st.integers(1, 3), history=st.integers(0, 3)
)


@pytest.mark.parametrize("recipes", [STEP_RECIPES, EVENT_RECIPES], ids=["steps", "events"])
@settings(max_examples=15)
@given(data=st.data(), absent=ABSENT, times=TIMES)
def test_no_prompt_holds_anything_after_its_entry_and_no_return_starts_before_it(
    tmp_path, recipes, data, absent, times
):
    recipe = data.draw(recipes)
    rows = build(tmp_path, recipe, absent, times, lambda moment: moment != moment, 1)
    assume(rows)
    for row in rows:
        assert SCHEDULE["close"][row["outcome_date"]] > entry(row)
        assert all(times[int(line.split()[1])] < entry(row) for line in row["prompt"].split("\n")[:-1])
    split = entry(data.draw(st.sampled_from(rows)))

    def prompts(rows):
        return [(row["prompt"], row["masked_prompt"]) for row in rows if entry(row) <= split]

    def returns(rows):
        return [row["return"] for row in rows if entry(row) >= split]

    assert prompts(build(tmp_path, recipe, absent, times, lambda moment: moment > split, 2)) == prompts(rows)
    assert returns(build(tmp_path, recipe, absent, times, lambda moment: moment < split, 2)) == returns(rows)
