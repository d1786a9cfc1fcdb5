"""The interface of a backend, and the types that it takes and returns."""

import datetime as dt
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, Literal, NamedTuple

# The best log-probabilities that a model gives: of its prompt, of its reply, or none. Users know it as `evidence`.
LogprobKind = Literal["prompt", "reply", "none"]
# What a prompt asks for. "direction" is a forecast, which a model with a `scale` gives on that scale. The others are
# which way it went, how far in percent, and which of "A" (+1) and "B" (-1) is right.
Form = Literal["direction", "past direction", "size", "choice"]
# What became of a question. Only "replied" is final, and a later run asks the others again.
#   replied  The model's reply is stored, whether or not an answer can be read from it.
#   missing  No reply is stored, because the question has not been sent or the work was interrupted.
#   failed   The server refused the request, another model answered it, or the user's function raised.
#   skipped  It was left out on purpose, because the model's first replies can't be read.
Status = Literal["replied", "missing", "failed", "skipped"]
NO_REPLY = "no reply"
TOO_LONG = "longer than the model's context"


@dataclass(slots=True)
class Tokens:
    """A text's tokens and their log-probabilities.

    For each position it also holds either the moments of the log-probabilities over the vocabulary, or the
    log-probabilities of the few likeliest tokens.
    """

    text: str
    spans: Sequence[tuple[int, int]]
    logprobs: Sequence[float]
    moments: Sequence[tuple[float, float]] | None = None
    alternatives: Sequence[Sequence[float]] | None = None

    @classmethod
    def of_pieces(
        cls, pieces: Sequence[str], logprobs: Sequence[float], alternatives: Sequence[Sequence[float]]
    ) -> "Tokens":
        spans = list(pairwise(accumulate(map(len, pieces), initial=0)))
        return cls("".join(pieces), spans, logprobs, alternatives=alternatives)

    @classmethod
    def of_items(cls, items: Sequence[Any]) -> "Tokens":
        """Build from objects that have `.token`, `.logprob` and `.top_logprobs`."""
        return cls.of_pieces(
            [item.token for item in items],
            [item.logprob for item in items],
            [[top["logprob"] for top in item.top_logprobs or ()] for item in items],
        )


@dataclass(slots=True)
class Prediction:
    """A model's answer to one prompt.

    `signal` is higher where up is likelier, 0 for no position and None for no answer. `probability` is the probability
    of up. `problem` says why there is no signal, or no tokens.
    """

    direction: int | None = None
    confidence: float | None = None
    content: str = ""
    tokens: Tokens | None = None
    problem: str | None = None
    reasons: bool = False
    signal: float | None = None
    probability: float | None = None
    status: Status = "replied"
    cites_web: bool = False
    cost_usd: float | None = None

    def lacks_reply(self, status: Status) -> None:
        """Note that a reply which it needs is absent. Where it needs several, the first such status stands."""
        if self.status == "replied":
            self.status = status


@dataclass(frozen=True)
class Ask:
    """Prompts to put to a model, and whether their answers, their tokens' log-probabilities or both are wanted.

    `as_of` has each prompt's moment, for a backend that has a `timezone`.
    """

    prompts: Sequence[str]
    answers: bool = True
    tokens: bool = True
    form: Form = "direction"
    as_of: Sequence[dt.datetime | None] | None = None


@dataclass(frozen=True)
class Quote:
    """An estimate of what `fetch` would cost. `usd` is None where the price is unknown."""

    calls: int = 0
    seconds: float = 0.0
    input_tokens: int = 0
    output_tokens: int = 0
    usd: float | None = None


@dataclass(frozen=True)
class Abilities:
    """What a model can provide: its kind of log-probabilities, whether its replies parse, and which model answered."""

    evidence: LogprobKind
    detail: str
    readable: bool = True
    exact_min_k_pp: bool = False
    revision: str | None = None
    answered_as: str | None = None


class Exchange(NamedTuple):
    """One request as it was sent, and its whole reply. Each is text, or the value of a JSON document."""

    request: Any
    reply: Any


class Backend(ABC):
    """A model with a reply cache. `fetch` calls the model for what the cache lacks, and `read` only reads the cache."""

    model: str
    # The caller wraps each prompt in this template before asking it.
    prompt_template: str | None = None
    # True if the model writes replies, which may be unreadable. False if its answers come from its probabilities.
    replies_in_text: bool = False
    # Given if the model is told the moment of each question, in this zone. Its answers then depend on that moment.
    timezone: str | None = None
    # Set before first use where a few new answers are due by a deadline. They then wait for no batch, no study's run
    # and no pass over the whole cache.
    urgent: bool = False
    # Polled about once a second, from any thread. Once it is true, `fetch` starts no more calls and raises Stopped.
    # Calls in flight get `waiting.GRACE_SECONDS` and are then abandoned, even if they hang. A local model finishes the
    # batch that it is scoring.
    cancelled: Callable[[], bool] = staticmethod(lambda: False)
    # Called during `fetch`, in the thread that called it, with the prompts whose replies were stored in the last
    # fraction of a second. It may `read` them. A question that needs several replies is reported for each, and is
    # "missing" until the last. A reply that the cache held already is not reported. What it raises ends `fetch`.
    on_stored: Callable[[Sequence[str]], None] = staticmethod(lambda prompts: None)

    @abstractmethod
    def abilities(self) -> Abilities: ...

    def notice(self) -> str:
        """Return what the user should know before the model is called, or ''."""
        return ""

    @abstractmethod
    def quote(self, asks: Sequence[Ask]) -> Quote: ...

    def require_budget(self, asks: Sequence[Ask]) -> None:  # noqa: B027
        """Raise BudgetExceeded if fetching all of these is likely to pass a budget. Not every backend has one."""

    @abstractmethod
    def fetch(self, asks: Sequence[Ask]) -> None: ...

    @abstractmethod
    def read(self, ask: Ask) -> Iterator[Prediction]: ...

    def exchanges(self, ask: Ask) -> list[Exchange]:
        """Return the stored exchanges behind the answer to the first prompt of `ask`, in order. Nothing is called."""
        answer = next(self.read(ask))
        if answer.status != "replied":
            return []
        reply = {"text": answer.content, "signal": answer.signal, "probability": answer.probability}
        return [Exchange(ask.prompts[0], reply)]
