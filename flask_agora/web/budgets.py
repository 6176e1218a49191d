"""The models that an actor may pick, and what is left of their budgets."""

from flask_agora.host.choosing import choose_agent
from flask_agora.routing.bodies import Body
from flask_agora.routing.routes import Caller, Routes
from flask_agora.values.shapes import ModelView, Page, QuotaView

routes = Routes()


class ForAgent(Body):
    agent: str | None = None


@routes.get("/models", query=ForAgent)
def models(caller: Caller, query: ForAgent) -> Page[ModelView]:
    """The models that a send or a thread may name, the default first."""
    agent = choose_agent(caller.runtime.declarations, caller.actor, query.agent)
    return {"items": caller.runtime.catalog.offered(caller.actor, agent), "nextCursor": None}


@routes.get("/quota")
def quota(caller: Caller) -> QuotaView:
    """What the actor has used today and this month, with every limit that applies."""
    return caller.runtime.quotas.report(caller.actor)
