"""Choose the fastest precision that agrees with float32 on the study's prompts, as 16 bits ruin some models."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from recall_pipeline.backends.local.cache_format import Scored, ScoringRequest
from recall_pipeline.backends.local.scoring.scorer import Scorer
from recall_pipeline.backends.local.scoring.traversal import NonFiniteScores

SAMPLE_PROMPTS = 64
FEWEST_PROMPTS = 16
MOST_SAMPLES = 4
# In standard deviations of the feature over the sample.
FEATURE_TOLERANCE = 0.05
RANK_CORRELATION = 0.99

Workload = Sequence[tuple[ScoringRequest, Sequence[str]]]


def fastest_agreeing(
    scorer_in: Callable[[str], Scorer], candidates: Sequence[str], workload: Workload, poll: Callable[[], None]
) -> tuple[str, Scorer]:
    """Return the first candidate precision that agrees with float32, or else float32, and a scorer in it.

    Only one copy of the model is in memory at a time.
    """
    samples = _samples(workload)
    if samples:
        exact = _results(scorer_in("float32"), samples, poll)
        for precision in candidates:
            scorer = scorer_in(precision)
            try:
                if all(map(agrees, exact, _results(scorer, samples, poll))):
                    return precision, scorer
            except NonFiniteScores:
                pass
            del scorer
    return "float32", scorer_in("float32")


def _samples(workload: Workload) -> Workload:
    """Return evenly spaced prompts from each of the largest kinds of request.

    Each kind is compared alone, since the differences between kinds would hide an error.
    """
    kinds = [(request, sorted(set(prompts))) for request, prompts in workload]
    kinds = sorted((kind for kind in kinds if len(kind[1]) >= FEWEST_PROMPTS), key=lambda kind: -len(kind[1]))
    samples = []
    for request, prompts in kinds[:MOST_SAMPLES]:
        stride = math.ceil(len(prompts) / SAMPLE_PROMPTS)
        samples.append((request, prompts[::stride]))
    return samples


def _results(scorer: Scorer, samples: Workload, poll: Callable[[], None]) -> list[list[Scored]]:
    results = []
    for request, prompts in samples:
        found: dict[int, Scored] = {}
        for batch in scorer.score(prompts, request):
            found.update(batch)
            poll()
        results.append([found[index] for index in sorted(found) if found[index].answer_logprobs])
    return results


def _features(results: Sequence[Scored]) -> np.ndarray:
    """Return each prompt's mean log-probability, Min-K% and Min-K%++, with K = 20."""
    rows = []
    for scored in results:
        if not len(scored.statistics):
            continue
        logprobs, means, deviations = scored.statistics.T
        z_scores = (logprobs - means) / np.maximum(deviations, 1e-6)
        fifth = max(len(logprobs) // 5, 1)
        lowest = np.sort([logprobs, z_scores])[:, :fifth]
        rows.append([logprobs.mean(), *lowest.mean(1)])
    return np.array(rows)


def agrees(exact: Sequence[Scored], rounded: Sequence[Scored]) -> bool:
    """Return whether every feature is within tolerance, and the log odds have a high Spearman correlation."""
    if len(exact) < 2:
        return False
    truth = _features(exact)
    if len(truth) and (abs(_features(rounded) - truth) > FEATURE_TOLERANCE * truth.std(0)).any():
        return False
    ranks = np.argsort(np.argsort([_log_odds(exact), _log_odds(rounded)]))
    return bool(np.min(np.corrcoef(ranks)) >= RANK_CORRELATION)


def _log_odds(results: Sequence[Scored]) -> list[float]:
    """Return the log odds of up against down, which are the first two answer words, or a scale's two ends."""
    return [scored.answer_logprobs[0] - scored.answer_logprobs[1] for scored in results]
