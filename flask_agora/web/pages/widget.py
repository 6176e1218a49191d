"""The chat, embedded in a page of the host."""

import hashlib
from typing import Any

from flask import has_request_context, url_for
from markupsafe import Markup
from pydantic_core import to_json

from flask_agora.runs.runtime import get_runtime
from flask_agora.web.pages.rendering import render


def agora_widget(*, agent: str | None = None, context: Any = None) -> Markup:
    """A button that opens the chat. ``context`` goes with each message, as its page context."""
    if not has_request_context():
        return Markup()
    runtime = get_runtime()
    found = runtime.identities.of_request()
    if found is None and not runtime.settings.anonymous:
        return Markup()
    scope = found and found[0].scope
    return render(
        "widget.html",
        url=url_for("agora.chat_page", agent=agent),
        context=None if context is None else to_json(context, fallback=str).decode(),
        owner=hashlib.sha256(to_json([scope, agent])).hexdigest()[:16],
    )
