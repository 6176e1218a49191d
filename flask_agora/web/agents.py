"""The agents that an actor can talk to."""

from typing_extensions import TypedDict

from flask_agora.host.agents import Agent
from flask_agora.host.choosing import choose_agent
from flask_agora.routing.routes import Caller, Routes
from flask_agora.values.errors import Refusal
from flask_agora.values.shapes import Page

routes = Routes()


class AgentView(TypedDict):
    name: str
    description: str | None
    isDefault: bool
    defaultPersona: str | None
    personas: list[dict[str, str | None]]


def available_agents(caller: Caller) -> list[AgentView]:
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
        return choose_agent(caller.runtime.declarations, caller.actor, name)
    except Refusal:
        return None


@routes.get("/agents")
def agents(caller: Caller) -> Page[AgentView]:
    """The agents that the actor may name in a send, with their personas."""
    return {"items": available_agents(caller), "nextCursor": None}
