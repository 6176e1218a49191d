"""The actor's skills."""

from flask_agora.messages import Json
from flask_agora.routing.routes import Caller, Routes

routes = Routes()


@routes.get("/skills")
def list_skills(caller: Caller) -> Json:
    """The skills that the model may load for this actor."""
    feature = caller.runtime.features.get("skills")
    found = feature.visible(caller.actor) if feature else []
    items = [{"name": s.name, "description": s.description, "scope": s.scope} for s in found]
    return {"items": items, "nextCursor": None}
