"""What `recall-pipeline rows --open` says about its open rows, so that no answer turns out late unawares."""

import datetime as dt
from collections.abc import Iterator

import numpy as np

from recall_pipeline.market.earlier_wording import ROUNDING, EarlierWording
from recall_pipeline.market.options import RowRecipe
from recall_pipeline.market.plan import Plan
from recall_pipeline.market.read_log import abridged, counted
from recall_pipeline.market.sessions import Sessions, days_covered


def _deadlines(plans: list[Plan]) -> list[str]:
    """Return the open rows' deadlines. They are in UTC and in ISO form, so that text sorts as time does."""
    each = (plan.extras["deadline"][plan.is_open] for plan in plans if "deadline" in plan.extras)
    return sorted(deadline for deadlines in each for deadline in deadlines if deadline)


def _is_before_the_close(calendar: str, day: np.datetime64, now: np.datetime64) -> bool:
    if day < now.astype("M8[D]") - 1 or day > days_covered(calendar)[1]:
        return False
    sessions = Sessions.of(calendar, day - 14, day)
    return bool((sessions.bells[1::2][sessions.days == day] > now).any())


def notes_on_open_rows(plans: list[Plan], recipe: RowRecipe) -> Iterator[str]:
    open_plans = [plan for plan in plans if plan.is_open.any()]
    if not open_plans:
        newest = "text has a trade that ends after the last price" if recipe.events else "subject's last step has a row"
        yield f"No row is open: no {newest}. See what was left out."
        return
    deadlines = _deadlines(open_plans)
    if not recipe.calendar or not deadlines:
        yield (
            "The open rows have no deadline, so an answer is live only until the end of its row's day in the study's "
            "`timezone`. With a --calendar that covers these days, it is live until the next opening bell."
        )
        return
    now = np.datetime64(dt.datetime.now(dt.UTC).replace(tzinfo=None), "s")
    coming = [deadline for deadline in deadlines if deadline > f"{now}Z"]
    if coming:
        yield f"{counted(len(coming), 'open row(s)')} can still be answered live. The first deadline is {coming[0]}."
    else:
        yield f"The last deadline of an open row was {deadlines[-1]}, so an answer given now would not be live."
    last_day = max(plan.series.days[-1] for plan in open_plans)
    if _is_before_the_close(recipe.calendar, last_day, now):
        yield (
            f"{recipe.calendar} has not closed on {last_day}, so that day's prices may still change. "
            "An answer to a prompt that changes with them will not be live."
        )


def notes_on_wording(wording: EarlierWording) -> Iterator[str]:
    if wording.kept:
        yield (
            f"The prices of {counted(wording.kept, 'prompt(s)')} were restated by under {ROUNDING:.1%}, so "
            f"{wording.path} keeps their earlier wording."
        )
    if wording.reworded:
        yield (
            f"The prompt has changed in {counted(len(wording.reworded), 'row(s)')} that {wording.path} had as open, "
            f"such as {abridged(wording.reworded, 3)}. An answer to the earlier prompt no longer counts as live. "
            "Restated closes, a late text or another option can be the cause."
        )
