"""Picks the agent and the persona that take a message."""

from flask_agora.host.agents import Agent
from flask_agora.host.declarations import Declarations
from flask_agora.host.json_values import is_text
from flask_agora.values.actors import Actor
from flask_agora.values.errors import ConfigurationError, Refusal


def choose_agent(declarations: Declarations, actor: Actor, name: str | None) -> Agent:
    if resolver := declarations.callback.get("agent_resolver"):
        chosen = resolver(actor, name) or declarations.default_agent.name
        if not is_text(chosen):
            raise ConfigurationError(
                f"agent_resolver returned a {type(chosen).__name__}. Return a name or None."
            )
        name = chosen
    agent = declarations.agents.get(name) if name else declarations.default_agent
    if agent is None or not agent.admits(actor):
        raise Refusal(400, "agent_not_found", "There is no such agent.")
    return agent


def choose_persona(agent: Agent, asked: str | None, pinned: str | None = None) -> str | None:
    if asked and not agent.persona(asked):
        raise Refusal(400, "persona_not_found", "This agent has no such persona.")
    return asked or (pinned if agent.persona(pinned) else agent.default_persona)
