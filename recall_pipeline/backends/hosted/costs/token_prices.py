"""Look up the prices of tokens, and estimate how many tokens a text has."""

import datetime as dt
import math
import re
from dataclasses import dataclass
from decimal import Decimal

from recall_pipeline.study.model_names import plain_name
from recall_pipeline.study.providers import PRESETS, Price
from recall_pipeline.study.sources import Source

BATCH_SHARE = 0.5
# Tokenizers split a text at least this finely.
_PIECES = re.compile(r"[^\w\s]?[^\W\d]+|\d{1,3}|[^\w\s]+")
# Some prices rise with the prompt's length, at a round number of tokens that is never below this.
_FIRST_TIER_TOKENS = 30_000
_TIER_STEP = 1000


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


def rates_of(source: Source, answered_as: str, prompt_tokens: int = _TIER_STEP) -> Rates | None:
    """Return the study's price for the model, or else the one that genai-prices lists for the model that answers."""
    assert source.provider
    # A preset that was given another address is taken to be a proxy for its service.
    addresses = [source.provider.base_url, PRESETS.get(source.provider_name, {}).get("base_url", "")]
    addresses = [address for address in addresses if address.startswith("https:")]
    # OpenRouter answers for a free route under the paid one's name.
    names = [source.name] if source.name.endswith(":free") else [answered_as, plain_name(answered_as)]
    found = (_listed_rates(name, address, prompt_tokens) for address in addresses for name in names)
    listed = next(filter(None, found), None)
    return _stated_rates(source.price, listed) if source.price else listed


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


def _listed_rates(name: str, address: str, prompt_tokens: int) -> Rates | None:
    from genai_prices import Usage, calc_price

    def highest_price(*kinds: str) -> Decimal:
        """Return the day's highest price for a token, which keeps a budget safe and a report the same all day."""
        usage = Usage(**dict.fromkeys(["input_tokens", *kinds], prompt_tokens))
        today = dt.datetime.now(dt.UTC)
        prices = (
            calc_price(usage, name, provider_api_url=address, genai_request_timestamp=today.replace(hour=hour))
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
