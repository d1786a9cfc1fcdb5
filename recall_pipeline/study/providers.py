"""Where a hosted model lives, and the built-in providers."""

import re
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, PrivateAttr

from recall_pipeline.study.python_code import PythonCode, find_code, module_and_function
from recall_pipeline.study.validators import Section

LOCAL = "local"
PYTHON = "python"
VARIABLE_IN_HEADER = re.compile(r"\$\{([A-Za-z_]\w*)\}")


def _plain_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("must be an address such as http://127.0.0.1:8000/v1")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise ValueError("must hold no password or query; name the key's variable in api_key_env")
    return url.rstrip("/")


def _variable_name(name: str) -> str:
    # Several services' keys are valid identifiers, but long ones in mixed case.
    looks_like_a_key = len(name) > 24 and name not in (name.upper(), name.lower())
    if not name.isidentifier() or looks_like_a_key:
        raise ValueError("must be the name of an environment variable, such as LAB_API_KEY, not the key")
    return name


def _holds_no_key(body: dict[str, Any]) -> dict[str, Any]:
    if re.search(r"(?i)(?:api[_-]?key|secret|password|authorization|access[_-]?token)':", repr(body)):
        raise ValueError("is stored with the results, so it must hold no key; use api_key_env")
    return body


def is_secret_header(name: str, value: str) -> bool:
    """Return whether a header's name, or the look of its value, says that it holds a key."""
    by_name = re.search(r"(?i)auth|(?:^|[-_]|api)key|token|secret|password|cookie", name)
    return bool(by_name or re.match(r"(?:Bearer|Basic) |[spv]k[-_]|[\w.+/=-]{40,}$", value))


def _plain_headers(headers: dict[str, str]) -> dict[str, str]:
    for name, value in headers.items():
        if not re.fullmatch(r"[\w-]+", name, re.ASCII) or not re.fullmatch(r"[!-~](?:[ -~]*[!-~])?", value):
            raise ValueError("must give each header a name and one line of plain text")
        if is_secret_header(name, value) and not VARIABLE_IN_HEADER.search(value):
            raise ValueError(f'is stored with the results, so it must hold no key; write {name} = "${{MY_VARIABLE}}"')
    return headers


Url = Annotated[str, AfterValidator(_plain_url)]
ExtraBody = Annotated[dict[str, Any], AfterValidator(_holds_no_key)]


class Price(Section):
    """Dollars for a million tokens. The last two are for tokens read from, and written to, a prompt cache."""

    input: float = Field(ge=0, allow_inf_nan=False)
    output: float = Field(ge=0, allow_inf_nan=False)
    cached_input: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    cache_write: float | None = Field(default=None, ge=0, allow_inf_nan=False)


class Provider(Section):
    base_url: Url
    api_key_env: Annotated[str, AfterValidator(_variable_name)] | None = None
    api_key_call: Annotated[str, AfterValidator(module_and_function)] | None = None
    headers: Annotated[dict[str, str], AfterValidator(_plain_headers)] = Field(default_factory=dict)
    status_url: Url | None = None
    requests_per_minute: float = Field(default=60, gt=0)
    max_concurrency: int = Field(default=8, ge=1, le=256)
    max_calls: int = Field(default=5000, ge=0)
    max_usd: float | None = Field(default=None, ge=0)
    timeout_seconds: float = Field(default=180, gt=0)
    max_retries: int = Field(default=5, ge=0)
    extra_body: ExtraBody = Field(default_factory=dict)
    price: Price | None = None
    batch: bool = False
    # Private, so that no stored file can supply it: only the study that the user runs may name code.
    _key_code: PythonCode | None = PrivateAttr(default=None)

    @property
    def key_code(self) -> PythonCode | None:
        """The code behind `api_key_call`. A provider that was read back from an output folder has none."""
        # Pydantic's own look-up of a private attribute is slow, and this is read for every request.
        return self._key_code if self.api_key_call else None

    def find_key_code(self, home: Path) -> None:
        if self.api_key_call:
            self._key_code = find_code(self.api_key_call, home)

    @property
    def maker(self) -> str | None:
        """Return the maker whose own API this is, as the registry of cutoffs names it, or None."""
        return next((maker for domain, maker in _MAKERS.items() if self.is_at(domain)), None)

    def serves(self, maker: str) -> bool:
        """Return whether a name of this maker's can be believed here: at its own API, or at a cloud that resells it."""
        return self.maker == maker or (maker == "anthropic" and any(map(self.is_at, _CLOUDS)))

    def is_at(self, domain: str | None) -> bool:
        # Vertex joins its region to its name with a dash.
        host = re.sub(r"^[a-z\d-]+-(?=aiplatform\.googleapis\.com$)", "", urlsplit(self.base_url).hostname or "")
        return f".{host}".endswith(f".{domain}")


class PythonLimits(Section):
    """[providers.python]. One call at a time is the default, since a function may not be safe in threads."""

    max_concurrency: int = Field(default=1, ge=1, le=256)
    max_calls: int = Field(default=5000, ge=0)


_MAKERS = {
    "api.openai.com": "openai",
    "openai.azure.com": "openai",
    "cognitiveservices.azure.com": "openai",
    "services.ai.azure.com": "openai",
    "api.anthropic.com": "anthropic",
    "generativelanguage.googleapis.com": "gemini",
    "aiplatform.googleapis.com": "gemini",
    "api.deepseek.com": "deepseek",
    "api.x.ai": "xai",
    "api.mistral.ai": "mistral",
    "dashscope.aliyuncs.com": "alibaba",
    "dashscope-intl.aliyuncs.com": "alibaba",
    "api.nova.amazon.com": "amazon",
    "api.z.ai": "zai",
    "open.bigmodel.cn": "zai",
}
_CLOUDS = ("aiplatform.googleapis.com", "services.ai.azure.com")
_OWN_SERVER = {"requests_per_minute": 60_000, "max_calls": 1_000_000}

PRESETS: dict[str, dict[str, Any]] = {
    "nvidia": {
        "base_url": "https://integrate.api.nvidia.com/v1",
        "api_key_env": "NVIDIA_API_KEY",
        "status_url": "https://api.nvcf.nvidia.com/v2/nvcf/pexec/status",
        "requests_per_minute": 38,
    },
    "openai": {
        "base_url": "https://api.openai.com/v1",
        "api_key_env": "OPENAI_API_KEY",
        "requests_per_minute": 300,
    },
    "anthropic": {
        "base_url": "https://api.anthropic.com/v1",
        "api_key_env": "ANTHROPIC_API_KEY",
        "requests_per_minute": 50,
    },
    "gemini": {"base_url": "https://generativelanguage.googleapis.com/v1beta/openai", "api_key_env": "GEMINI_API_KEY"},
    "deepseek": {"base_url": "https://api.deepseek.com/v1", "api_key_env": "DEEPSEEK_API_KEY"},
    "groq": {"base_url": "https://api.groq.com/openai/v1", "api_key_env": "GROQ_API_KEY", "requests_per_minute": 30},
    "together": {"base_url": "https://api.together.xyz/v1", "api_key_env": "TOGETHER_API_KEY"},
    "fireworks": {"base_url": "https://api.fireworks.ai/inference/v1", "api_key_env": "FIREWORKS_API_KEY"},
    "openrouter": {
        "base_url": "https://openrouter.ai/api/v1",
        "api_key_env": "OPENROUTER_API_KEY",
        # Without this, OpenRouter drops logprobs in silence.
        "extra_body": {"provider": {"require_parameters": True}},
    },
    "vllm": {"base_url": "http://127.0.0.1:8000/v1", "max_concurrency": 32, **_OWN_SERVER},
    "ollama": {"base_url": "http://127.0.0.1:11434/v1", "max_concurrency": 2, **_OWN_SERVER},
    "llama-server": {"base_url": "http://127.0.0.1:8080/v1", "max_concurrency": 4, **_OWN_SERVER},
}
# The other presets have no Batch API, or one of their own design.
BATCH_PRESETS = ("openai", "groq")


def may_take_batches(name: str, provider: Provider) -> bool:
    """Return False for a service that is known not to take OpenAI-style batches, and True for any other."""
    others = {key: urlsplit(preset["base_url"]) for key, preset in PRESETS.items() if key not in BATCH_PRESETS}
    domains = [address.hostname for address in others.values() if address.scheme == "https"]
    # Azure's batch deployments refuse the probe, and its other deployments refuse batches.
    domains += ["azure.com", "aiplatform.googleapis.com"]
    return name not in others and not any(map(provider.is_at, domains))


def with_preset(name: str, table: dict[str, Any]) -> dict[str, Any]:
    """Return a provider's table, with the preset of that name as its defaults.

    If the table gives another address, the preset's key and status address are dropped, so no key is sent there.
    """
    preset = dict(PRESETS.get(name, {}))
    if str(table.get("base_url", preset.get("base_url"))).rstrip("/") != preset.get("base_url"):
        preset.pop("api_key_env", None)
        preset.pop("status_url", None)
    return preset | table


def merged(under: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    """Return the deep merge of two request bodies. Where both set a value, `over` wins."""
    result = dict(under)
    for key, value in over.items():
        if isinstance(value, dict) and isinstance(under.get(key), dict):
            result[key] = merged(under[key], value)
        else:
            result[key] = value
    return result
