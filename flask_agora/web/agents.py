"""The agents that an actor can talk to."""

from flask_agora.host.agents import Agent
from flask_agora.loop.sending import choose_agent
from flask_agora.messages import Json
from flask_agora.routing.routes import Caller, Routes
from flask_agora.values.errors import Refusal

routes = Routes()


def available_agents(caller: Caller) -> list[Json]:
    default = _resolved(caller, None)
    agents = caller.runtime.declarations.agents.values()
    return [
        {
            "name": agent.name,
            "description": agent.description,
            "isDefault": agent is default,
            "defaultPersona": agent.default_persona,
            "personas": [
                {"id": each.id, "label": each.label, "description": each.description}
                for each in agent.personas
            ],
        }
        for agent in agents
        if agent is default or _resolved(caller, agent.name) is agent
    ]


def _resolved(caller: Caller, name: str | None) -> Agent | None:
    try:
        return choose_agent(caller.runtime, caller.actor, name)
    except Refusal:
        return None


@routes.get("/agents")
def agents(caller: Caller) -> Json:
    """The agents that the actor may name in a send, with their personas."""
    return {"items": available_agents(caller), "nextCursor": None}
