"""Settings of models, prices and budgets."""

from decimal import Decimal
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from flask_agora.config.base import Count, Section, Share

Usd = Annotated[Decimal, Field(ge=0)]


def _model(value: Any) -> Any:
    if not (value and isinstance(value, str)) and not hasattr(value, "stream"):
        raise ValueError("it must be a Claude id, 'openai:<id>' or a provider object")
    return value


Model = Annotated[Any, AfterValidator(_model)]


class Window(Section):
    tokens: Annotated[int, Field(strict=True, ge=0)] | None = None
    usd: Usd | None = None


class Budget(Section):
    day: Window = Window()
    month: Window = Window()


class Quota(Section):
    actor: Budget = Budget()
    tenant: Budget = Budget()
    anonymous: Budget = Budget(day=Window(tokens=1_000_000))
    warn_at: Share = 0.8


class Price(Section):
    input: Usd
    output: Usd
    cache_read: Usd | None = None
    cache_write: Usd | None = None


class MoneySettings(Section):
    model: Model | None = None
    fallback_model: Model | None = None
    model_attempts: Count = 3
    prices: dict[str, Price] = Field(default_factory=dict)
    quota: Quota = Quota()
