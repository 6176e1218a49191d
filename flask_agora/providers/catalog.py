"""The models that the app has, and those of them that an actor may pick."""

from collections.abc import Iterable
from typing import Any

from flask_agora import providers
from flask_agora.host.agents import Agent
from flask_agora.host.declarations import Declarations
from flask_agora.host.json_values import is_text
from flask_agora.host.settings import Settings
from flask_agora.providers.base import Provider
from flask_agora.values.actors import Actor
from flask_agora.values.errors import ConfigurationError, Refusal
from flask_agora.values.shapes import ModelView


class ModelCatalog:
    """A run keeps only an id, so that any process finds the same provider for it."""

    def __init__(self, settings: Settings, declarations: Declarations) -> None:
        self._settings, self._declarations = settings, declarations
        self.override: Provider | None = None
        """Takes the place of every model, in a host's tests."""
        self._labels: dict[str, str] = {}
        self._providers: dict[str, Provider] = {}
        for choice in settings.models:
            provider = providers.resolve(choice.model)
            id = choice.id or (choice.model if isinstance(choice.model, str) else provider.model)
            if id in self._labels:
                raise ConfigurationError(f"AGORA_MODELS has {id!r} twice. Give one an 'id'.")
            self._labels[id], self._providers[id] = choice.label or id, provider

    def provider(self, model: Any = None) -> Provider:
        """The provider of a catalog id, a model id or an object; by default, of ``AGORA_MODEL``."""
        return self.override or self._resolve(model)

    def _resolve(self, model: Any) -> Provider:
        model = model or self._settings.model or providers.DEFAULT_MODEL
        if not isinstance(model, str):
            provider: Provider = model
            return provider
        if model not in self._providers:
            self._providers[model] = providers.resolve(model)
        return self._providers[model]

    def configured(self) -> list[Provider]:
        """The provider of each agent, of each entry of ``AGORA_MODELS``, and of the fallback."""
        if self._settings.engine:
            return []
        models = [agent.model for agent in self._declarations.agents.values()]
        fallback = self._settings.fallback_model
        return [
            self._resolve(m) for m in (*models, *self._labels, *([fallback] if fallback else ()))
        ]

    def caches_long(self, model: str) -> bool:
        """Whether this model's prompts may be cached for an hour, which costs more to write."""
        return any(
            getattr(p, "cache", None) == "1h" and p.model == model for p in self.configured()
        )

    def offered(self, actor: Actor, agent: Agent) -> list[ModelView]:
        """What ``GET /models`` lists. Needs an app context."""
        allowed = self._allowed(actor, agent)
        return [
            {"id": id, "label": self._labels.get(id, id), "isDefault": id == allowed[0]}
            for id in allowed
        ]

    def choose(
        self, actor: Actor, agent: Agent, asked: str | None, pinned: str | None = None
    ) -> str | None:
        """The id for a run, or ``None`` for its agent's own model. Needs an app context.

        A pin that is no longer allowed is passed over, so that its thread can still be sent to.
        """
        if not (asked or pinned or "model_catalog" in self._declarations.callback):
            return None
        allowed = self._allowed(actor, agent)
        if asked and asked not in allowed:
            raise Refusal(400, "model_not_allowed", "That model is not available.")
        chosen = asked or (pinned if pinned in allowed else allowed[0])
        return None if chosen == self._own_id(agent) else chosen

    def _allowed(self, actor: Actor, agent: Agent) -> list[str]:
        """The default comes first: the agent's own model, unless the host's list leaves it out."""
        own = self._own_id(agent)
        ask_host = self._declarations.callback.get("model_catalog")
        answer = ask_host(actor, agent.name) if ask_host else None
        if answer is None:
            return list(dict.fromkeys([own, *self._labels]))
        ids = list(answer) if isinstance(answer, Iterable) and not is_text(answer) else None
        if ids is None or not all(isinstance(id, str) for id in ids):
            raise ConfigurationError(f"model_catalog must return a list of ids, not {answer!r}.")
        if not ids:
            raise Refusal(403, "model_not_allowed", "No model is available to you.")
        return sorted(dict.fromkeys(ids), key=lambda id: id != own)

    def _own_id(self, agent: Agent) -> str:
        default = "engine" if self._settings.engine else providers.DEFAULT_MODEL
        model = agent.model or self._settings.model or default
        if isinstance(model, str) and model in self._labels:
            return model
        for choice, id in zip(self._settings.models, self._labels, strict=True):
            if choice.model == model:
                return id
        return model if isinstance(model, str) else str(model.model)
