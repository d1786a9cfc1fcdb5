"""Look up the prices of tokens, and estimate how many tokens a text has."""

import datetime as dt
import math
import re
from dataclasses import astuple, dataclass
from decimal import Decimal
from typing import Any

from recall_pipeline.study.cutoffs import known_cutoff
from recall_pipeline.study.model_names import plain_name
from recall_pipeline.study.providers import PRESETS, Price
from recall_pipeline.study.sources import Source

BATCH_SHARE = 0.5
# Tokenizers split a text at least this finely.
_PIECES = re.compile(r"[^\w\s]?[^\W\d]+|\d{1,3}|[^\w\s]+")
# Some prices rise with the prompt's length, at a round number of tokens that is never below this.
_FIRST_TIER_TOKENS = 30_000
_TIER_STEP = 1000
# What a service tier costs beside the standard one, where genai-prices doesn't say: the most that any model lists.
_SERVICE_TIER_FACTORS = {"priority": 2.5, "fast": 2.5, "ultrafast": 6.0}
_MAKERS_ADDRESSES = {maker: PRESETS[maker]["base_url"] for maker in ("openai", "anthropic", "gemini")}


@dataclass(frozen=True)
class Rates:
    """A model's prices, in dollars for one token."""

    input: float
    cached_input: float
    cache_write: float
    output: float

    def cost(
        self, input_tokens: float, output_tokens: float, cached_tokens: float = 0, written_tokens: float = 0
    ) -> float:
        """Return the cost in dollars. `input_tokens` includes those read from the prompt cache and written to it."""
        plain = max(input_tokens - cached_tokens - written_tokens, 0)
        prompt = plain * self.input + cached_tokens * self.cached_input + written_tokens * self.cache_write
        return prompt + output_tokens * self.output

    def times(self, factor: float) -> "Rates":
        return Rates(*(factor * rate for rate in astuple(self)))

    def max_cost(self, input_tokens: float, output_tokens: float) -> float:
        """Return the cost in dollars if every input token is billed at the highest input rate."""
        return input_tokens * max(self.input, self.cached_input, self.cache_write) + output_tokens * self.output


def price_tier(prompt_tokens: float) -> int:
    """Return a round prompt length that has the same rates as this one."""
    if prompt_tokens <= _FIRST_TIER_TOKENS:
        return _TIER_STEP
    return math.ceil(prompt_tokens / _TIER_STEP) * _TIER_STEP


def min_tokens(text: str) -> int:
    """Return a lower bound on the number of tokens that a tokenizer makes of the text."""
    return len(_PIECES.findall(text))


def estimate_tokens(text: str) -> float:
    return max(min_tokens(text), len(text.encode()) / 4)


def rates_of(
    source: Source, answered_as: str, prompt_tokens: int = _TIER_STEP, service_tier: str | None = None
) -> Rates | None:
    """Return the study's price for the model, or else the one that genai-prices lists for the model that answers.

    Both are taken to be for the standard service tier, and are scaled to the one that is given.
    """
    listed = None
    factor = _SERVICE_TIER_FACTORS.get(service_tier or "", 1.0)
    if service_tier == "flex" and source.provider and source.provider.maker in ("openai", "gemini"):
        factor = 0.5
    for name, address in _listings(source, answered_as):
        if listed := _listed_rates(name, address, prompt_tokens):
            in_tier = _listed_rates(name, address, prompt_tokens, service_tier) if service_tier else None
            if in_tier and in_tier != listed and listed.input and listed.output:
                factor = max(in_tier.input / listed.input, in_tier.output / listed.output)
            break
    rates = _stated_rates(source.price, listed) if source.price else listed
    return rates.times(factor) if rates else None


def _listings(source: Source, answered_as: str) -> list[tuple[str, str]]:
    """Return the names and addresses under which the model's price may be listed, the likeliest first."""
    assert source.provider
    plain = plain_name(answered_as)
    bare = plain.rpartition("/")[2]
    # A preset that was given another address is taken to be a proxy for its service.
    addresses = [source.provider.base_url, PRESETS.get(source.provider_name, {}).get("base_url", "")]
    # OpenRouter answers for a free route under the paid one's name.
    if source.name.endswith(":free"):
        return [(source.name, address) for address in addresses if address.startswith("https:")]
    listings = [
        (name, address) for address in addresses if address.startswith("https:") for name in (answered_as, plain)
    ]
    known = known_cutoff(answered_as)
    if source.provider.maker:
        listings.append((bare, source.provider.base_url))
    if known and known.maker in _MAKERS_ADDRESSES and "/" in plain:
        # A gateway or a cloud charges about its maker's price for a closed model.
        listings.append((bare, _MAKERS_ADDRESSES[known.maker]))
    return listings


def _stated_rates(price: Price, listed: Rates | None) -> Rates:
    """Return the study's price as rates. A cache rate that it leaves out keeps its listed ratio to the input rate."""
    cached_input = cache_write = price.input
    if listed and listed.input:
        cached_input *= listed.cached_input / listed.input
        cache_write *= listed.cache_write / listed.input
    if price.cached_input is not None:
        cached_input = price.cached_input
    if price.cache_write is not None:
        cache_write = price.cache_write
    return Rates(price.input / 1e6, cached_input / 1e6, cache_write / 1e6, price.output / 1e6)


def _listed_rates(name: str, address: str, prompt_tokens: int, service_tier: str | None = None) -> Rates | None:
    from genai_prices import Usage, calc_price

    def highest_price(*kinds: str) -> Decimal:
        """Return the day's highest price for a token, which keeps a budget safe and a report the same all day."""
        usage = Usage(**dict.fromkeys(["input_tokens", *kinds], prompt_tokens))
        today = dt.datetime.now(dt.UTC)
        context: Any = {"service_tier": service_tier} if service_tier else None
        prices = (
            calc_price(
                usage,
                name,
                provider_api_url=address,
                genai_request_timestamp=today.replace(hour=hour),
                price_context=context,
            )
            for hour in range(2, 24, 4)
        )
        return max(price.total_price for price in prices) / prompt_tokens

    try:
        plain = highest_price()
        read = highest_price("cache_read_tokens")
        written = highest_price("cache_write_tokens")
        return Rates(float(plain), float(read), float(written), float(highest_price("output_tokens") - plain))
    except LookupError:
        return None
