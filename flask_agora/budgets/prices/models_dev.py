"""List prices from models.dev, or from a mirror of its ``api.json``."""

from collections.abc import Iterator
from typing import Any

from flask_agora.budgets.prices import ids
from flask_agora.budgets.prices.rates import RATE_NAMES, SYNCED, ModelPrice, doubt, parse_rates
from flask_agora.messages import Json
from flask_agora.values.cost import Rates
from flask_agora.values.errors import AgoraError

URL = "https://models.dev/api.json"

_PREFERRED = (
    "anthropic",
    "openai",
    "google",
    "mistral",
    "deepseek",
    "xai",
    "amazon-bedrock",
    "google-vertex-anthropic",
    "openrouter",
    "vercel",
)
"""Makers, then the clouds and gateways whose ids have a form of their own."""


class PriceListError(AgoraError):
    """The list could not be read, or has no safe price for a model."""


def download(url: str = URL) -> Json:
    import httpx2

    try:
        listing = httpx2.get(url, timeout=30, follow_redirects=True).raise_for_status().json()
    except (httpx2.HTTPError, httpx2.InvalidURL, ValueError) as error:
        raise PriceListError(f"Could not read prices from {url}: {error}") from error
    if not isinstance(listing, dict):
        raise PriceListError(f"{url} is not in the format of models.dev's api.json.")
    return listing


def price_in(listing: Json, model: str) -> ModelPrice:
    if ids.partition(model):
        raise PriceListError("GovCloud and China never take a commercial price")
    offers = dict(_offers(listing, ids.bare(model)))
    for seller in _PREFERRED:
        if seller in offers:
            return offers[seller]
    if not offers:
        raise PriceListError("it is not listed with a price")
    if len(set(offers.values())) > 1:
        raise PriceListError(f"its sellers' prices differ ({', '.join(sorted(offers))})")
    return next(iter(offers.values()))


def _offers(listing: Json, model: str) -> Iterator[tuple[str, ModelPrice]]:
    for seller, entry in listing.items():
        try:
            price = _price(entry["models"][model]["cost"])
        except (KeyError, TypeError, ValueError):
            continue
        # Subscription plans are listed at 0, which would switch a USD budget off.
        if (price.rates.input or price.rates.output) and not doubt(price.rates):
            yield seller, price


def _price(cost: Any) -> ModelPrice:
    rates = _rates(cost)
    tiers = {int(tier["tier"]["size"]): _rates(tier) for tier in cost.get("tiers", ())}
    # The older field is kept beside `tiers`, even where the true threshold is another.
    if not tiers and "context_over_200k" in cost:
        tiers[200_000] = _rates(cost["context_over_200k"])
    return ModelPrice(rates, SYNCED, tuple(sorted(tiers.items(), reverse=True)))


def _rates(cost: Any) -> Rates:
    return parse_rates({name: cost[name] for name in RATE_NAMES if name in cost})
