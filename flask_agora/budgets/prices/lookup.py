"""Which price applies to a model."""

import logging
import time
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

from flask_agora.budgets.prices import ids
from flask_agora.budgets.prices.listed import listed_price
from flask_agora.budgets.prices.rates import CONSOLE, ModelPrice, doubt, parse_rates
from flask_agora.values.cost import Rates, Usage
from flask_agora.values.errors import ConfigurationError

log = logging.getLogger("flask_agora.budgets.prices")

_KEPT_SECONDS = 60
_NOTHING_STORED: Mapping[str, ModelPrice] = {}


class Prices:
    """In order: the reported cost, the console, ``AGORA_PRICES``, list prices, synced prices.

    ``stored`` returns the console's and the synced prices by model. It is called on every
    look-up, so it should return the same object for as long as they are unchanged.
    """

    def __init__(
        self,
        configured: Mapping[str, Any] | None = None,
        stored: Callable[[], Mapping[str, ModelPrice]] | None = None,
    ) -> None:
        self._configured = {
            model.removeprefix("openai:"): _configured_price(model, entry)
            for model, entry in (configured or {}).items()
        }
        self._load_stored = stored or (lambda: _NOTHING_STORED)
        self._stored = _NOTHING_STORED
        self._found: dict[str, ModelPrice | None] = {}
        self._found_in = 0.0
        self._warned: set[str] = set()

    def cost(self, model: str, usage: Usage) -> tuple[Decimal | None, str | None]:
        """USD and where the figure came from, or ``(None, None)`` for an unpriced model."""
        if usage.reported_cost is not None:
            return usage.reported_cost, "provider"
        if price := self.find(model):
            return price.at(usage.prompt_tokens).cost(usage), price.source
        if model not in self._warned:
            self._warned.add(model)
            log.warning("Costs are recorded as unknown. %s", unpriced(model))
        return None, None

    def rates(self, model: str, prompt_tokens: int = 0) -> Rates | None:
        """The rates for a call with a prompt of this size."""
        price = self.find(model)
        return price.at(prompt_tokens) if price else None

    def find(self, model: str) -> ModelPrice | None:
        stored, minute = self._load_stored(), time.time() // _KEPT_SECONDS
        if stored is not self._stored or minute != self._found_in:
            self._found, self._stored, self._found_in = {}, stored, minute
        found = self._found
        if model not in found:
            found[model] = self._search(model, stored)
        return found[model]

    def _search(self, model: str, stored: Mapping[str, ModelPrice]) -> ModelPrice | None:
        spellings = ids.spellings(model)
        console = {name: price for name, price in stored.items() if price.source == CONSOLE}
        for table in (console, self._configured):
            for spelling in spellings:
                if spelling in table:
                    return table[spelling]
        return listed_price(model) or stored.get(spellings[0])


def unpriced(model: str) -> str:
    """A message that says why the model has no price, and how to set one."""
    sync = "" if ids.partition(model) else ", or run `flask agora prices sync`"
    return (
        f"The model {model!r} has no price. Add {model!r}: {{'input': ..., 'output': ...}} to "
        f"AGORA_PRICES, in USD per million tokens{sync}."
    )


def _configured_price(model: str, entry: Any) -> ModelPrice:
    try:
        rates = parse_rates(entry)
    except ValueError as error:
        raise ConfigurationError(f"AGORA_PRICES[{model!r}]: {error}") from None
    if warning := doubt(rates):
        log.warning("AGORA_PRICES[%r]: %s", model, warning)
    return ModelPrice(rates, "config")
