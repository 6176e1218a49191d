"""Signals for code that only watches. The sender is the app."""

import logging
from typing import Any

from blinker import NamedSignal, Namespace
from flask import Flask

log = logging.getLogger(__name__)
_signals = Namespace()

run_started = _signals.signal("run-started")
run_ended = _signals.signal("run-ended")
call_ended = _signals.signal("call-ended")
usage_recorded = _signals.signal("usage-recorded")
guardrail_triggered = _signals.signal("guardrail-triggered")
approval_requested = _signals.signal("approval-requested")
approval_settled = _signals.signal("approval-settled")


def notify(signal: NamedSignal, app: Flask, **payload: Any) -> bool:
    """Call each receiver in an app context of its own. Return whether none of them failed."""
    delivered = True
    for receiver in signal.receivers_for(app) if signal.receivers else ():
        try:
            with app.app_context():
                receiver(app, **payload)
        except Exception:
            log.exception("A receiver of %s failed.", signal.name)
            delivered = False
    return delivered
