"""List prices and context windows that need no network: genai-prices, and GovCloud's own."""

import contextlib
import functools
import re
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from flask_agora.budgets.prices import ids
from flask_agora.budgets.prices.rates import RATE_NAMES, ModelPrice, parse_rates
from flask_agora.values.cost import Rates

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

UNKNOWN_WINDOW = 128_000

# genai-prices gives these ids the commercial rate, which is too low.
_GOVCLOUD = {
    "claude-sonnet-4-5": ("3.60", "18", "0.36", "4.50", "7.20"),
    "claude-opus-5": ("6", "30", "0.60", "7.50", "12"),
    "claude-fable-5-1": ("12", "60", "0.30", "15", "24"),
}
_BEDROCK_ID = re.compile(r"([a-z-]+\.){1,2}[a-z]")


@functools.lru_cache(1024)
def context_window(model: str) -> int:
    """How many tokens the model takes in, or `UNKNOWN_WINDOW`."""
    for form in ids.shorter_forms(model):
        if (info := _find(form)) and info.context_window:
            return info.context_window
    return UNKNOWN_WINDOW


def listed_price(model: str) -> ModelPrice | None:
    """The price at this moment: some change on a date, or by the hour."""
    if partition := ids.partition(model):
        row = _GOVCLOUD.get(ids.shorter_forms(model)[-1]) if partition == "govcloud" else None
        return (
            ModelPrice(parse_rates(dict(zip(RATE_NAMES, row, strict=True))), "govcloud")
            if row
            else None
        )
    info = _find(ids.bare(model))
    if info is None:
        return None
    prices = info.get_prices(datetime.now(UTC))
    listed = {name: getattr(prices, f"{name}_mtok") for name in RATE_NAMES}
    if listed["input"] is None:
        return None
    starts = {tier.start for rate in listed.values() for tier in getattr(rate, "tiers", ())}
    tiers = tuple((start, _rates(listed, start + 1)) for start in sorted(starts, reverse=True))
    return ModelPrice(_rates(listed, 0), "genai-prices", tiers)


def _rates(listed: dict[str, Any], prompt_tokens: int) -> Rates:
    entry = {}
    for name, rate in listed.items():
        reached = [tier.price for tier in getattr(rate, "tiers", ()) if prompt_tokens > tier.start]
        entry[name] = reached[-1] if reached else getattr(rate, "base", rate)
    # An embedding model has no output price.
    return parse_rates(entry | {"output": entry["output"] or 0})


def _find(model: str) -> "ModelInfo | None":
    from genai_prices.data_snapshot import get_snapshot

    # Most vendors are recognised by the id, but OpenAI not for its embedding models.
    providers: list[str | None] = [None, "openai"]
    if "/" in model:
        providers = ["openrouter"]
    elif _BEDROCK_ID.match(model):
        providers = ["aws"]
    for provider in providers:
        with contextlib.suppress(LookupError):
            return get_snapshot().find_provider_model(model, None, provider, None)[1]
    return None
