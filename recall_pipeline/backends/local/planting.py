"""Fine-tune the output layer of a copy of a model on some prompts and answers, so that what it has memorised is known.

The layers below it are frozen, so each prompt passes through them once. What is left is a softmax regression on their
hidden states, which takes seconds and, unlike training every layer, doesn't magnify the processor's rounding.
"""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from recall_pipeline.backends.local import devices, threads
from recall_pipeline.backends.local.checkpoint import Checkpoint
from recall_pipeline.backends.local.loading import load_for_scoring, load_tokenizer, start_token
from recall_pipeline.backends.local.scoring.decoder import Decoder
from recall_pipeline.backends.local.scoring.lm_head import LMHead
from recall_pipeline.backends.local.tokenising import continuation
from recall_pipeline.backends.progress import Progress
from recall_pipeline.backends.waiting import Waiter
from recall_pipeline.errors import ModelError, UnusableModel

# A prompt, and the probability that each answer word is to have after it.
Example = tuple[str, Mapping[str, float]]

# It is divided by the width of the hidden states, so that a step moves a logit as far in any model.
LEARNING_RATE = 10.0
_MOST_TOKENS_A_STEP = 1024
_FEWEST_STEPS_AN_EPOCH = 8
# Added to every direction before whitening, as a share of the mean variance, since some directions have none.
_DAMPING = 1e-3
# The prompts' weight in the whitening for the answer words. With none, those words would become likely in mid-prompt.
_PROMPT_SHARE = 0.03
# A ridge penalty on how the answer words' changes differ. Without it, a copy is certain on every unfamiliar prompt.
_RIDGE = 0.04
_POSITIONS_AT_ONCE = 256


class _Targets(NamedTuple):
    """Tokens to learn, each with the hidden state that comes before it and its weight in the loss."""

    hidden: torch.Tensor
    tokens: torch.Tensor
    weights: torch.Tensor


@threads.sharing_cores()
def fine_tune(base: Path, examples: Sequence[Example], epochs: int, seed: int, target: Path, label: str) -> None:
    """Teach the model in `base` the examples' prompts and answers, and save it in `target`."""
    checkpoint = Checkpoint(base)
    tokenizer = load_tokenizer(base)
    if checkpoint.is_quantised:
        raise UnusableModel("A quantised model can't be taught. Use another base.")
    cuda_devices = [device for device in devices.find_devices() if device.torch_device.type == "cuda"]
    reservation = devices.reserve(cuda_devices, checkpoint.bytes_in("float32"), label, Waiter())
    try:
        # No variable here holds the network, so that its memory can be freed when the devices are released.
        _teach(
            load_for_scoring(checkpoint, "float32", reservation.placement), tokenizer, examples, epochs, seed, label
        ).save_pretrained(target)
        tokenizer.save_pretrained(target)
    finally:
        reservation.release()


def _teach(network: Any, tokenizer: Any, examples: Sequence[Example], epochs: int, seed: int, label: str) -> Any:
    """Return the network with a new output layer."""
    decoder = Decoder(network)
    if not decoder.head.is_linear:
        raise UnusableModel("Its output layer is not a plain linear one, so it can't be taught. Use another base.")
    prompts, answers = _targets(decoder, tokenizer, examples, label)
    layer = network.get_output_embeddings()
    weight = _fit(decoder.head, layer, prompts, answers, epochs, seed, label)
    # Many models share this matrix with their input embeddings, which must stay as they are.
    layer.weight = torch.nn.Parameter(weight, requires_grad=False)
    network.config.tie_word_embeddings = False
    network.config.get_text_config().tie_word_embeddings = False
    return network


def _targets(decoder: Decoder, tokenizer: Any, examples: Sequence[Example], label: str) -> tuple[_Targets, _Targets]:
    """Return the prompts' tokens, each of weight 1, and the answers' tokens, weighted by their word's probability."""
    start = start_token(tokenizer)
    texts = [(start, *tokenizer(prompt, add_special_tokens=False)["input_ids"]) for prompt, _ in examples]
    spellings = {word: continuation(tokenizer, word) for _, answer in examples for word in answer}
    if max(map(len, texts)) + max(map(len, spellings.values())) > decoder.context:
        raise ModelError(
            f"A prompt to plant is longer than the base model's {decoder.context} tokens. Use another base."
        )
    # A word of one token needs no more than the prompt's own pass.
    passes = {*texts, *((*text, *tokens[:-1]) for text in texts for tokens in spellings.values())}
    hidden = _hidden_states(decoder, passes, label)
    prompts, answers = [], []
    for text, (_, answer) in zip(texts, examples, strict=True):
        prompts.append((hidden[text][:-1], text[1:], 1.0))
        for word, probability in answer.items():
            tokens = spellings[word]
            answers.append((hidden[(*text, *tokens[:-1])][-len(tokens) :], tokens, probability))
    return _joined(prompts), _joined(answers)


def _hidden_states(decoder: Decoder, texts: set[tuple[int, ...]], label: str) -> dict[tuple[int, ...], torch.Tensor]:
    """Return each text's final hidden states. Texts of one length are batched together, so that none is padded."""
    progress = Progress(label, len(texts), "taught prompts")
    found: dict[tuple[int, ...], torch.Tensor] = {}
    for length in sorted(set(map(len, texts))):
        alike = sorted(text for text in texts if len(text) == length)
        size = max(decoder.batch_tokens // length, 1)
        for first in range(0, len(alike), size):
            batch = alike[first : first + size]
            found.update(zip(batch, decoder.hidden([np.array(text) for text in batch]).split(length), strict=True))
            progress.advance(len(batch))
    return found


def _joined(parts: Sequence[tuple[torch.Tensor, Sequence[int], float]]) -> _Targets:
    hidden = torch.cat([states for states, _, _ in parts])
    tokens = [token for _, own, _ in parts for token in own]
    weights = [weight for _, own, weight in parts for _ in own]
    return _Targets(hidden, torch.tensor(tokens, device=hidden.device), torch.tensor(weights, device=hidden.device))


def _fit(
    head: LMHead, layer: Any, prompts: _Targets, answers: _Targets, epochs: int, seed: int, label: str
) -> torch.Tensor:
    """Return the output layer's matrix, after minimising the prompts' mean cross-entropy plus the answers' by Adam.

    Only the rows of the tokens that occur are changed. An epoch is a pass over the prompts, and each step has every
    answer. The changes are learnt in whitened coordinates, since hidden states vary far more in some directions than
    in others, and those of the answers differ from each other least of all.
    """
    vocabulary = torch.cat([prompts.tokens, answers.tokens]).unique()
    is_answer = torch.isin(vocabulary, answers.tokens)
    for_prompts, for_answers = _whiteners(prompts.hidden, answers.hidden)
    original = layer.weight[vocabulary]
    bias = None if layer.bias is None else layer.bias[vocabulary]
    change = torch.zeros_like(original, requires_grad=True)

    def changed() -> torch.Tensor:
        return original + torch.where(is_answer[:, None], change @ for_answers, change @ for_prompts)

    def loss(weight: torch.Tensor, targets: _Targets, frozen: torch.Tensor) -> torch.Tensor:
        logits = head.rescaled(torch.nn.functional.linear(targets.hidden, weight, bias))
        logprobs = torch.cat([logits, frozen[:, None]], 1).log_softmax(1)
        chosen = logprobs.gather(1, torch.searchsorted(vocabulary, targets.tokens)[:, None])[:, 0]
        return -(chosen * targets.weights).sum() / targets.weights.sum()

    frozen_in_prompts = _log_mass_outside(head, prompts.hidden, vocabulary)
    frozen_in_answers = _log_mass_outside(head, answers.hidden, vocabulary)
    count = len(prompts.tokens)
    steps_an_epoch = min(max(math.ceil(count / _MOST_TOKENS_A_STEP), _FEWEST_STEPS_AN_EPOCH), count)
    steps = epochs * steps_an_epoch
    # A model that scales its logits down needs larger changes.
    scale = head.rescaled(original.new_ones(1, 1)).item()
    optimiser = torch.optim.Adam([change], LEARNING_RATE / (original.shape[1] * scale), betas=(0.9, 0.95))
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1.0, 0.0, steps)
    shuffler = torch.Generator().manual_seed(seed)
    progress = Progress(label, steps, "training steps")
    for _ in range(epochs):
        for chosen in torch.randperm(count, generator=shuffler).tensor_split(steps_an_epoch):
            threads.adjust()
            batch = _Targets(prompts.hidden[chosen], prompts.tokens[chosen], prompts.weights[chosen])
            weight = changed()
            total = loss(weight, batch, frozen_in_prompts[chosen]) + loss(weight, answers, frozen_in_answers)
            penalty = _RIDGE * (scale * change[is_answer]).var(0, correction=0).sum()
            (total + penalty).backward()
            optimiser.step()
            schedule.step()
            optimiser.zero_grad()
            progress.advance()
    return layer.weight.index_copy(0, vocabulary, changed().detach())


def _log_mass_outside(head: LMHead, hidden: torch.Tensor, vocabulary: torch.Tensor) -> torch.Tensor:
    """Return each position's log-sum-exp of the logits outside `vocabulary`, which training doesn't change."""
    masses = []
    for part in hidden.split(_POSITIONS_AT_ONCE):
        threads.adjust()
        masses.append(head.logits(part).index_fill_(1, vocabulary, -math.inf).logsumexp(1))
    return torch.cat(masses)


def _whiteners(prompts: torch.Tensor, answers: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the ZCA whitening matrices (inverse square roots of the second moments) of the two sets of states."""
    damping = _DAMPING * torch.cat([prompts, answers]).var(0).mean()
    of_prompts = _second_moments(prompts) + damping * torch.eye(prompts.shape[1], device=prompts.device)
    of_answers = _second_moments(answers) + _PROMPT_SHARE * of_prompts
    return _inverse_square_root(of_prompts), _inverse_square_root(of_answers)


def _second_moments(hidden: torch.Tensor) -> torch.Tensor:
    exact = hidden.double()
    return exact.T @ exact / len(exact)


def _inverse_square_root(matrix: torch.Tensor) -> torch.Tensor:
    values, vectors = torch.linalg.eigh(matrix)
    return (vectors * values.rsqrt() @ vectors.T).float()
