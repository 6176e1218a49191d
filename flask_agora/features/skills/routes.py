"""The actor's skills."""

from typing_extensions import TypedDict

from flask_agora.routing.routes import Caller, Routes
from flask_agora.values.shapes import Page

routes = Routes()


class SkillView(TypedDict):
    name: str
    description: str
    scope: str


@routes.get("/skills")
def list_skills(caller: Caller) -> Page[SkillView]:
    """The skills that the model may load for this actor."""
    from flask_agora.features.skills.plugin import Skills

    feature = caller.runtime.plugin(Skills)
    found = feature.visible(caller.actor) if feature else []
    items: list[SkillView] = [
        {"name": s.name, "description": s.description, "scope": s.scope} for s in found
    ]
    return {"items": items, "nextCursor": None}
