"""A card's preview and notes. A changed preview needs a new decision; changed notes do not."""

from __future__ import annotations

import hashlib
import logging
from collections.abc import Mapping
from typing import Any

from flask_agora.host.functions import Function, call_with
from flask_agora.host.json_values import text_of
from flask_agora.messages import Json
from flask_agora.runs.active_call import ActiveCall

log = logging.getLogger(__name__)

PREVIEW_CHARS = 4000


def of(call: ActiveCall) -> Json:
    """The card's ``preview`` and ``notes``, as they are now. A preview that fails raises."""
    shown = {"preview": preview(call), "notes": _notes(call)}
    return {name: value for name, value in shown.items() if value is not None}


def preview(call: ActiveCall) -> Any:
    return _shown(call, "preview", call.tool.preview)


def _notes(call: ActiveCall) -> Any:
    try:
        return _shown(call, "notes", call.tool.notes)
    except Exception:
        log.exception("The notes of %s failed, so its card has none.", call.name)
        return None


def _shown(call: ActiveCall, option: str, function: Function | None) -> Any:
    if function is None:
        return None
    with call.reading(f"{option}="):
        value = call_with(function, call.values)
        value = value._asdict() if hasattr(value, "_asdict") else value
        if isinstance(value, Mapping):
            return {text_of(label): _cut(text_of(item)) for label, item in value.items()}
        return None if value is None else _cut(text_of(value))


def _cut(text: str) -> str:
    """Truncate with a digest, so that a change in the hidden part is still detected."""
    if len(text) <= PREVIEW_CHARS:
        return text
    return f"{text[:PREVIEW_CHARS]}… [{hashlib.sha256(text.encode()).hexdigest()[:12]}]"
