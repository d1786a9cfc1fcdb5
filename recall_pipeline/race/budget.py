"""How many of a study's dates a race can afford.

Stored replies are counted as if they had to be bought, so that the plan doesn't depend on what the folder holds.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from recall_pipeline.asking.questioning import ModelQuestioning
from recall_pipeline.asking.selection import minimums
from recall_pipeline.backends.protocol import Ask, Quote
from recall_pipeline.backends.registry import kind_of
from recall_pipeline.race.rounds import FEWEST_DATES, LEADERS, dates_by_round, field_sizes
from recall_pipeline.study.study import Study

# The shares of the dates that are tried. Coarse steps keep the plan the same while a few rows are added.
_SHARES = 0.9 ** np.arange(60)
# The part of a budget that is left for probes, retries and a model that returns to the race.
_RESERVE = 0.1
# A race that should take no more than this part of a budget will hold even if its prices are far out.
_SAFE_PART = 0.5
_PROMPTS_TO_PRICE = 20


@dataclass(frozen=True)
class _Prices:
    """What one question costs a model, as (calls, dollars): answered, and answered with its prompt scored too."""

    answered: np.ndarray
    scored: np.ndarray

    @classmethod
    def of(cls, questioning: ModelQuestioning) -> "_Prices":
        prompts = questioning.questions.distinct_forecasts
        # With an ending that no stored prompt has.
        sample = [f"{prompt}\0" for prompt in prompts[:: 1 + len(prompts) // _PROMPTS_TO_PRICE]]

        def each(quote: Quote) -> np.ndarray:
            return np.array([quote.calls, quote.usd or 0.0]) / max(len(sample), 1)

        backend = questioning.runner.backend
        return cls(each(backend.quote([Ask(sample, tokens=False)])), each(backend.quote([Ask(sample)])))


def _cost(
    questioning: ModelQuestioning, prices: _Prices, position: int, rounds: list[tuple[int, int]], share: float
) -> np.ndarray:
    """What a model costs if it comes at this position, counted from 0. `rounds` has each one's dates and survivors."""
    questions = questioning.questions
    chosen, arms = questions.date_keys <= share, questions.table["arm"]
    recall = min(questioning.max_recall_rows, int((arms == "recall").sum())) * prices.answered
    masked = share * int(arms.str.startswith("masked").sum()) * prices.scored
    if not questioning.scored:
        return recall + masked
    if position < LEADERS:
        return recall + masked + (chosen.sum() + int((~questions.table["answers"]).sum())) * prices.scored
    keys = questions.date_keys[chosen & questions.panel.timeline.clean(questioning.model.cutoff)]
    dates = next((dates for dates, survivors in rounds if position >= survivors), len(keys))
    asked = np.isin(keys, np.unique(keys)[:dates]).sum()
    return recall + asked * prices.answered


def affordable_share(study: Study, models: Mapping[str, ModelQuestioning], finalists: int) -> float:
    """Return the largest share of the dates with which each provider's budget holds, even if its dearest models win.

    Where too few dates or rows fit for any model to be ranked, it is 1, and the run is refused as over budget.
    """
    return _largest_share(study, models, finalists, 1 - _RESERVE) or 1.0


def is_far_within_budgets(study: Study, models: Mapping[str, ModelQuestioning], finalists: int) -> bool:
    """Return whether a race of the listed models on all the dates would leave half of each provider's budget."""
    return _largest_share(study, models, finalists, _SAFE_PART) == 1


def _largest_share(study: Study, models: Mapping[str, ModelQuestioning], finalists: int, part: float) -> float | None:
    """Return the largest share of the dates that needs at most this part of each budget, or None if it is too small."""
    listed = [each for each in models.values() if not each.model.discovered]
    by_provider = defaultdict(list)
    for each in listed:
        if kind_of(each.model.source).is_billed:
            by_provider[each.model.source.provider_name].append((each, _Prices.of(each)))
    if not by_provider:
        return 1.0
    oldest = min(listed, key=lambda each: each.model.cutoff)
    panel, cutoff = oldest.questions.panel, oldest.model.cutoff
    fewest = minimums(study, panel, cutoff, oldest.runner.backend.abilities().evidence)
    clean_keys = oldest.questions.date_keys[panel.timeline.clean(cutoff)]
    sizes = field_sizes(sum(each.scored for each in listed), finalists)
    for share in _SHARES.tolist():
        kept = clean_keys[clean_keys <= share]
        dates = len(np.unique(kept))
        if share < 1 and (dates < max(FEWEST_DATES, fewest.dates) or len(kept) < fewest.rows):
            break
        rounds = list(zip(dates_by_round(dates, len(sizes)), [*sizes[1:], finalists], strict=False))
        if all(_fits(entrants, rounds, share, part) for entrants in by_provider.values()):
            return share
    return None


def _fits(
    entrants: list[tuple[ModelQuestioning, _Prices]], rounds: list[tuple[int, int]], share: float, part: float
) -> bool:
    dearest_first = sorted(entrants, key=lambda each: (not each[0].scored, *-each[1].scored[::-1]))
    calls, usd = np.sum(
        [_cost(model, prices, position, rounds, share) for position, (model, prices) in enumerate(dearest_first)],
        axis=0,
    )
    max_calls, max_usd = entrants[0][0].model.source.budget
    return bool(calls <= part * max_calls and usd <= part * max_usd)
