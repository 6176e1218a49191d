"""Model providers, and what a host needs to write its own."""

from typing import Final

from flask_agora.providers.anthropic import AnthropicProvider
from flask_agora.providers.base import (
    CallDelta,
    CallStart,
    Chunk,
    ModelRequest,
    PromptTooLong,
    Provider,
    ProviderError,
    Reply,
    TextDelta,
    ThinkingDelta,
)
from flask_agora.providers.openai import OpenAIProvider
from flask_agora.values.cost import Usage
from flask_agora.values.errors import ConfigurationError

__all__ = [
    "AnthropicProvider",
    "CallDelta",
    "CallStart",
    "Chunk",
    "ModelRequest",
    "OpenAIProvider",
    "PromptTooLong",
    "Provider",
    "ProviderError",
    "Reply",
    "TextDelta",
    "ThinkingDelta",
    "Usage",
]

DEFAULT_MODEL: Final = "claude-sonnet-5-6"


def resolve(spec: str | Provider) -> Provider:
    """The provider for a Claude id, for ``"openai:<id>"``, or the provider given. No I/O."""
    if isinstance(spec, str):
        if spec.startswith("openai:"):
            return OpenAIProvider(spec.removeprefix("openai:"))
        return AnthropicProvider(spec)
    # `dir`, since reading `model` may build a client.
    if isinstance(spec, type) or not {"model", "stream"} <= set(dir(spec)):
        raise ConfigurationError(
            f"{spec!r} is not a model. Give a Claude id, 'openai:<id>', or a provider object "
            "with `model` and `stream(request)`."
        )
    return spec
