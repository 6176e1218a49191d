"""The same app with an action, whose result is the time at which it ran."""

import time

from agora_app import agora, app

__all__ = ["app"]


@agora.action(mode="independent")
def refund(query: str) -> float:
    """Refund an order."""
    return time.time()
