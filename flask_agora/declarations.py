"""All that a host has declared on its `Agora`. Nothing here belongs to one app or process."""

from collections import defaultdict
from dataclasses import dataclass
from typing import TypeVar

from flask_agora.agents import Agent
from flask_agora.errors import ConfigurationError
from flask_agora.hooks import Function, Hook
from flask_agora.tools import Tool

F = TypeVar("F", bound=Function)


@dataclass(frozen=True, slots=True)
class OutputProcessor:
    function: Function
    lookback: int | None

    def __call__(self, text: str) -> object:
        return self.function(text)


class Declarations:
    def __init__(self, default: Agent) -> None:
        self.default_agent = default
        self.agents = {default.name: default}
        self.tools: dict[str, Tool] = {}
        self.hooks: list[Hook] = []
        self.callback: dict[str, Function] = {}
        """Functions of which there is one, by the name of their decorator."""
        self.callbacks: defaultdict[str, list[Function]] = defaultdict(list)
        """Functions of which there may be many."""
        self.version = 0
        """Rises with each declaration, so that one made after first use is picked up."""

    def add_tool(self, tool: Tool) -> None:
        if tool.name in self.tools:
            raise ConfigurationError(f"Two tools are named {tool.name!r}. Give one a name=.")
        self.tools[tool.name] = tool
        self.version += 1

    def add_agent(self, agent: Agent) -> None:
        if agent.name in self.agents:
            raise ConfigurationError(f"Two agents are named {agent.name!r}. Rename one.")
        self.agents[agent.name] = agent
        self.version += 1

    def add_hooks(self, *hooks: Hook) -> None:
        self.hooks.extend(hooks)
        self.version += 1

    def set(self, name: str, function: F) -> F:
        self.callback[name] = function
        self.version += 1
        return function

    def add(self, name: str, function: F) -> F:
        self.callbacks[name].append(function)
        self.version += 1
        return function

    def check(self, feature_tools: frozenset[str]) -> None:
        """Raise for the first name that refers to nothing, or tool that has no schema."""
        for tool in self.tools.values():
            _ = tool.arguments
        for agent in self.agents.values():
            for name in agent.sub_agents:
                if name not in self.agents:
                    raise ConfigurationError(
                        f"The agent {agent.name!r} hands work to {name!r}, which is not "
                        f"declared. Add agora.agent({name!r}, ...)."
                    )
            listed = [*(agent.tools or ()), *(n for p in agent.personas for n in p.tools or ())]
            for name in listed:
                # Imported tools, named server__tool, are known only once their server answers.
                if not (name in self.tools or name in feature_tools or "*" in name or "__" in name):
                    raise ConfigurationError(
                        f"The agent {agent.name!r} lists the tool {name!r}, which is not "
                        f"declared. The tools: {', '.join(self.tools) or 'none'}."
                    )
