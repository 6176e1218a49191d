"""The page on which users see and delete what the assistant remembers."""

from flask import Response

from flask_agora.web.context import list_memories
from flask_agora.web.pages.rendering import page, refusal_page
from flask_agora.web.routing import Caller, Routes

routes = Routes(when=lambda settings: settings.memory)


@routes.get("/ui/memories", page=True, refuse=refusal_page)
def memories_page(caller: Caller) -> Response:
    """All that the model is told about the actor."""
    return page(caller, "memories.html", memories=list_memories(caller)["items"])
