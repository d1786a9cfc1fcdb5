"""Find out which model wrote a reply, and check that it is the one that answered the probe."""

import re
from typing import NamedTuple

import msgspec

from recall_pipeline.errors import ModelChanged
from recall_pipeline.study.cutoffs import known_cutoff
from recall_pipeline.study.model_names import same_model
from recall_pipeline.study.sources import Source
from recall_pipeline.text import printable

# LiteLLM writes the name that was asked for into each reply, and gives the real one only in this header.
ROUTE_HEADER = "x-litellm-model-name"
# Its names for the services at which a closed model's name can be believed. At Azure, the name is a deployment's.
_MAKERS_SERVICES = ("openai", "anthropic", "gemini", "vertex_ai", "xai", "mistral", "dashscope", "zai")


class ExpectedModel(NamedTuple):
    """The model that answered the probe. `alias` is a gateway's name for it, which is all that older replies hold."""

    name: str | None
    alias: str | None = None

    def differs_from(self, answered_as: str | None) -> bool:
        """Return whether both names are known and belong to different models."""
        if not self.name or not answered_as or answered_as in (self.name, self.alias):
            return False
        return not same_model(self.name, answered_as)

    def require(self, source: Source, answered_as: str | None) -> None:
        """Raise ModelChanged if a reply comes from another model."""
        if self.differs_from(answered_as):
            raise ModelChanged(
                printable(
                    f"{source.provider_name} now answers {source.name} as {answered_as}, but its stored replies came "
                    f"from {self.name}. Bring {self.name} back and run again. Or, to study {answered_as}, set the "
                    "model's `revision` to any new text and check its `cutoff`."
                )
            )


def model_of_route(route: str) -> str:
    """Return the model's name in a route of LiteLLM's, such as "bedrock/converse/NAME", without the service."""
    service, _, rest = route.partition("/")
    name = re.sub(r"^(?:converse|invoke|responses)/", "", rest) or service
    known = known_cutoff(name)
    if known and known.closed and service in _MAKERS_SERVICES and "/" not in name:
        return f"{'google' if known.maker == 'gemini' else known.maker}/{name}"
    return name


def with_routed_model(body: bytes, name: str) -> bytes:
    """Return a completion with the field `routed_to` added, so that the name is stored with it."""
    opening = re.match(rb'\s*\{(?=\s*")', body)
    return b'{"routed_to":%s,%s' % (msgspec.json.encode(name), body[opening.end() :]) if opening else body
