"""The models that an actor may pick, and what is left of their budgets."""

from flask_agora.budgets import quota as quotas
from flask_agora.loop import sending
from flask_agora.routing.bodies import Body
from flask_agora.routing.routes import Caller, Routes
from flask_agora.values.shapes import ModelView, Page, QuotaView

routes = Routes()


class ForAgent(Body):
    agent: str | None = None


@routes.get("/models", query=ForAgent)
def models(caller: Caller, query: ForAgent) -> Page[ModelView]:
    """The models that a send or a thread may name, the default first."""
    agent = sending.choose_agent(caller.runtime, caller.actor, query.agent)
    return {"items": caller.runtime.catalog.offered(caller.actor, agent), "nextCursor": None}


@routes.get("/quota")
def quota(caller: Caller) -> QuotaView:
    """What the actor has used today and this month, with every limit that applies."""
    return quotas.report(caller.runtime, caller.actor)
