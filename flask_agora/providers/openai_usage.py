"""Token counts, which OpenAI's two APIs report alike under different names."""

from flask_agora.messages import Json, Message, Part, estimate_tokens, text_tokens
from flask_agora.providers import wire
from flask_agora.providers.base import ModelRequest
from flask_agora.values.cost import Usage


def reported(usage: Json, input_name: str, output_name: str) -> Usage:
    """The input count includes cached tokens, and the output count reasoning tokens."""
    details = usage.get(f"{input_name}_details") or {}
    read = details.get("cached_tokens") or 0
    # The first is OpenAI's and OpenRouter's name, the second Vercel's.
    written = details.get("cache_write_tokens") or usage.get("cache_creation_input_tokens") or 0
    prompt = usage.get(input_name) or 0
    # Gemini and Grok count reasoning in the total alone.
    output = max(usage.get(output_name) or 0, (usage.get("total_tokens") or 0) - prompt)
    fresh = max(prompt - read - written, 0)
    return Usage(fresh, output, read, written, reported_cost=wire.reported_cost(usage))


def estimated(request: ModelRequest, parts: list[Part]) -> Usage:
    """A server that reports no usage must not be free under a token budget."""
    fixed = text_tokens(request.system + str(request.tools))
    output = estimate_tokens([Message("assistant", parts)])
    return Usage(fixed + estimate_tokens(request.messages), output)
