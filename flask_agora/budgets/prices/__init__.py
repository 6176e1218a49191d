"""What a model's tokens cost."""

from flask_agora.budgets.prices.listed import context_window
from flask_agora.budgets.prices.lookup import Prices
from flask_agora.values.cost import Rates

__all__ = ["Prices", "Rates", "context_window"]
