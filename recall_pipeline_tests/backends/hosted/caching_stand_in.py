"""OpenAI's prompt cache, after its guide to prompt caching, as a fault for a stand-in."""

import random
import threading
import time

from genai_prices import Usage, calc_price

from recall_pipeline_tests.support.stand_in import split_tokens
from recall_pipeline_tests.support.studies import WORDS

FEWEST_TOKENS = 1024
BLOCK = 128


def news_panel(dates, stocks, words=1500):
    """Return prompts that open with their date's news, in the order of a file that is sorted by ticker."""
    draw = random.Random(0)
    news = [f"News of day {day}: {' '.join(draw.choices(WORDS, k=words))}\n" for day in range(dates)]
    return [
        f"{text}S{stock}: {' '.join(draw.choices(WORDS, k=40))}. It went" for stock in range(stocks) for text in news
    ]


class PromptCaching:
    """With `breakpoints`, as from GPT-5.6: a hit must end at one, and writes are billed. Else any prefix may hit.

    A prefix is cached once its request is done, which takes `seconds`, and lasts for `lifetime` further requests.
    `hit_rate` is the share of requests that reach the machine that holds it.
    """

    def __init__(self, server, breakpoints=True, seconds=0.0, lifetime=10**9, hit_rate=1.0):
        self.server = server
        server.fault = self
        self.breakpoints = breakpoints
        self.seconds = seconds
        self.lifetime = lifetime
        self.hit_rate = hit_rate
        self._last_used = {}
        self._clock = 0
        self._draw = random.Random(0)
        self._lock = threading.Lock()

    def __call__(self, seen):
        if not seen.path.endswith("/chat/completions"):
            return None
        if not self.breakpoints and "prompt_cache_options" in seen.body:
            return 400, {"error": {"code": "unsupported_parameter", "param": "prompt_cache_options"}}, {}
        tokens, ends = self._tokens(seen.body)
        prefixes = {end: hash((seen.body["model"], *tokens[:end])) for end in ends if end >= FEWEST_TOKENS}
        with self._lock:
            self._clock += 1
            alive = [
                end for end, key in prefixes.items() if self._last_used.get(key, -1e18) + self.lifetime >= self._clock
            ]
            read = max(alive, default=0) if self._draw.random() < self.hit_rate else 0
        time.sleep(self.seconds)
        with self._lock:
            self._last_used |= dict.fromkeys(prefixes.values(), self._clock)
        status, reply, headers = self.server.answer(seen)
        details = {"cached_tokens": read}
        if self.breakpoints:
            details["cache_write_tokens"] = max(prefixes, default=0) - read
        reply["usage"].update(prompt_tokens=len(tokens), prompt_tokens_details=details)
        return status, reply, headers

    def _tokens(self, body):
        """Return a request's tokens, and the positions at which a cached prefix may end."""
        tokens = []
        ends = []
        for message in body["messages"]:
            content = message["content"]
            for part in [{"text": content}] if isinstance(content, str) else content:
                tokens += split_tokens(part["text"])
                if "prompt_cache_breakpoint" in part:
                    ends.append(len(tokens))
        if not self.breakpoints:
            return tokens, range(FEWEST_TOKENS, len(tokens) + 1, BLOCK)
        if body.get("prompt_cache_options", {}).get("mode") != "explicit":
            ends.append(len(tokens))
        return tokens, ends

    def bill(self, model):
        """Return the cost of all of the server's replies, at OpenAI's listed price."""
        total = 0.0
        for usage, _ in self.server.billed:
            details = usage["prompt_tokens_details"]
            counted = Usage(
                input_tokens=usage["prompt_tokens"],
                output_tokens=usage["completion_tokens"],
                cache_read_tokens=details["cached_tokens"],
                cache_write_tokens=details.get("cache_write_tokens", 0),
            )
            total += float(calc_price(counted, model, provider_id="openai").total_price)
        return total
