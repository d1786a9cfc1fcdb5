"""Local scoring beside the loop that research code uses, lm-eval, and the processor's matrix rate."""

import argparse
import logging
import random
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import torch
from torch.profiler import ProfilerActivity, profile

from recall_pipeline import open_model
from recall_pipeline.backends.local import weights
from recall_pipeline.backends.local.loading import load
from recall_pipeline.backends.local.scoring.kernels import linear
from recall_pipeline.backends.protocol import Ask
from recall_pipeline.mia.tokens import feature_matrix

ROUNDS = 3
TEXTS = 48
SUBJECTS = 20
DATES_FOR_LM_EVAL = 2
NO_LM_EVAL = "  lm-eval is not installed: pip install lm-eval"
# One token each, in the tokenizers of GPT-2 and Pythia.
WORDS = (
    "oil gold bank rate price trade market profit sales orders demand supply stock bond index growth "
    "rose fell held slowed doubled after before while since the a its their new old weak strong"
)


def texts(count: int, words: int, seed: int) -> list[str]:
    draw = random.Random(seed)
    choices = WORDS.split()
    return [" ".join(draw.choices(choices, k=words + draw.randint(-5, 5))) for _ in range(count)]


def panel(dates: int) -> list[str]:
    """Return prompts that share 200 tokens within a date, of which all dates share 20. Each has 30 of its own."""
    instruction = texts(1, 20, -3)[0]
    own = texts(dates * SUBJECTS, 30, -4)
    news = texts(dates, 180, -5)
    return [f"{instruction} {news[number // SUBJECTS]} {text}" for number, text in enumerate(own)]


@torch.inference_mode()
def score_one_at_a_time(network, tokenizer, prompts: list[str]) -> None:
    for prompt in prompts:
        ids = torch.tensor([[tokenizer.bos_token_id, *tokenizer(prompt)["input_ids"]]], device=network.device)
        logprobs = network(ids).logits[0, :-1].log_softmax(-1)
        probabilities = logprobs.exp()
        mean = (probabilities * logprobs).sum(-1)
        deviation = ((probabilities * logprobs**2).sum(-1) - mean**2).sqrt()
        ((logprobs.gather(-1, ids[0, 1:, None])[:, 0] - mean) / deviation).tolist()


def score_end_to_end(model, prompts: list[str]) -> None:
    """Tokenise, score, store, read back, and compute the features."""
    model.fetch([Ask(prompts)])
    feature_matrix(model.read(Ask(prompts)), [""] * len(prompts), "prompt")


def rate(score: Callable, tokenizer, prompts: list[str]) -> float:
    tokens = sum(map(len, tokenizer(prompts)["input_ids"]))
    started = time.perf_counter()
    score(prompts)
    return tokens / (time.perf_counter() - started)


def rates(scorers: dict[str, Callable], tokenizer, rounds: list[list[str]]) -> dict[str, float]:
    """Return each scorer's median tokens a second. They take turns, on texts that are new each round."""
    found = [{name: rate(score, tokenizer, prompts) for name, score in scorers.items()} for prompts in rounds]
    return {name: statistics.median(each[name] for each in found) for name in scorers}


def multiplications_per_token(network) -> int:
    return sum(module.weight.numel() for module in network.modules() if isinstance(module, torch.nn.Linear))


@torch.inference_mode()
def matrix_limit(network) -> float:
    """Return the tokens a second if only the model's matrix products ran, at the best float32 rate."""
    inputs = torch.randn(1024, 768)
    weight = torch.randn(3072, 768)
    best = 0.0
    for product in [linear, torch.nn.functional.linear] * 20:
        started = time.perf_counter()
        product(inputs, weight)
        best = max(best, len(inputs) * weight.numel() / (time.perf_counter() - started))
    return best / multiplications_per_token(network)


def lm_eval_scorers(network, tokenizer, sizes: Sequence[int]) -> dict[str, Callable]:
    if not find_spec("lm_eval"):
        return {}
    from lm_eval.api.instance import Instance
    from lm_eval.models.huggingface import HFLM

    logging.getLogger("lm_eval").setLevel(logging.ERROR)

    def score(harness, prompts: list[str]) -> None:
        harness.loglikelihood([Instance("loglikelihood", {}, ("", prompt), 0) for prompt in prompts], disable_tqdm=True)

    return {
        f"lm-eval at batch size {size}": partial(score, HFLM(network, tokenizer=tokenizer, batch_size=size))
        for size in sizes
    }


def comparison_with_lm_eval(own: float, found: dict[str, float]) -> str:
    theirs = {name: each for name, each in found.items() if name.startswith("lm-eval")}
    if not theirs:
        return NO_LM_EVAL
    best = max(theirs, key=theirs.__getitem__)
    return f"  {own / theirs[best]:.2f} x {best}, its best ({theirs[best]:.0f} tokens a second)"


def largest_allocation(model, prompts: list[str]) -> int:
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiled:
        score_end_to_end(model, prompts)
    return max(event.self_cpu_memory_usage for event in profiled.events())


def main(model_id: str, dates: int, cache: Path) -> None:
    model = open_model(model_id, cache=cache)
    score_end_to_end(model, texts(4, 45, -1))
    network, tokenizer = load(weights.download(model._source, model.abilities().revision))
    scorers = {
        "ours": partial(score_end_to_end, model),
        "loop": partial(score_one_at_a_time, network.eval(), tokenizer),
    }
    harnesses = lm_eval_scorers(network, tokenizer, (4, 16, 48))
    short = rates(scorers | harnesses, tokenizer, [texts(TEXTS, 45, seed) for seed in range(ROUNDS)])
    limit = matrix_limit(network)
    print("Short texts, tokens a second:", {name: round(each) for name, each in short.items()}, f"limit {limit:.0f}")
    print(f"  {short['ours'] / short['loop']:.2f} x the loop, {short['ours'] / limit:.0%} of the matrix-rate limit")
    print(comparison_with_lm_eval(short["ours"], short))

    prefix = texts(1, 150, -2)[0]
    shared = rates(scorers, tokenizer, [[f"{prefix} {text}" for text in texts(32, 45, 0)]])
    print(f"A shared opening of 150 tokens, then 45: {shared['ours'] / shared['loop']:.2f} x the loop")

    # lm-eval shares nothing between these prompts, so its rate on a few dates is its rate on all.
    prompts = panel(dates)
    theirs = rates(lm_eval_scorers(network, tokenizer, (1, 4)), tokenizer, [prompts[: DATES_FOR_LM_EVAL * SUBJECTS]])
    own = rate(scorers["ours"], tokenizer, random.Random(0).sample(prompts, len(prompts)))
    print(
        f"A shuffled panel of {dates} dates x {SUBJECTS} subjects, 200 shared tokens and 30: {own:.0f} tokens a second"
    )
    print(comparison_with_lm_eval(own, theirs))

    logits = 2000 * network.config.vocab_size * 4
    largest = largest_allocation(model, texts(2, 2000, 0))
    print(f"2,000-token prompts: the largest allocation is {largest / logits:.2f} x one prompt's logits")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="EleutherAI/pythia-70m")
    parser.add_argument("--dates", type=int, default=250)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(options.model, options.dates, Path(scratch))
