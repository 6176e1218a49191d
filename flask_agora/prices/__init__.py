"""What a model's tokens cost."""

from flask_agora.cost import Rates
from flask_agora.prices.listed import context_window
from flask_agora.prices.lookup import Prices

__all__ = ["Prices", "Rates", "context_window"]
