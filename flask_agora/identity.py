"""From a request to an actor, and from a stored identity back to one."""

import inspect
import logging
from typing import Any

from flask import Flask
from flask_login import current_user

from flask_agora.actors import ALL_TENANTS, Actor, AllTenants
from flask_agora.declarations import Declarations
from flask_agora.errors import ConfigurationError, signed_out
from flask_agora.messages import Json

log = logging.getLogger(__name__)

Identity = list[Any]
"""The arguments of the actor loader: ``[user_id]`` or ``[user_id, tenant]``."""


def load_user(app: Flask, user_id: object) -> Any:
    """The host's own user object, if it has a Flask-Login ``user_loader``."""
    loader = _user_loader(app)
    return loader(str(user_id)) if loader else None


def _user_loader(app: Flask) -> Any:
    return getattr(getattr(app, "login_manager", None), "user_callback", None)


def _actor_of(user: Any, tenant: object = None) -> Actor | None:
    if user is None or not user.is_active:
        return None
    name = getattr(user, "name", None)
    return Actor(user.get_id(), name=name if isinstance(name, str) else None, tenant=tenant)


def _storable(value: object) -> Any:
    return value if value is None or isinstance(value, str | int) else str(value)


class Identities:
    """Calls the host's loaders. Each method needs an app context."""

    def __init__(self, app: Flask, declarations: Declarations) -> None:
        self._app = app
        self._callback = declarations.callback

    def of_request(self) -> tuple[Actor, Identity] | None:
        """``None`` if nobody is signed in. A user whom the loader disowns is refused."""
        found = self._identify()
        if found is None:
            return None
        identity = [_storable(part) for part in (found if isinstance(found, tuple) else [found])]
        if identity[0] is None:
            return None
        if self._callback.keys().isdisjoint(("identity_loader", "actor_loader")):
            actor = _actor_of(current_user)
        elif self._can_load:
            actor = self._load(identity)
        else:
            actor = Actor(identity[0], tenant=identity[1] if identity[1:] else None)
        if actor is None:
            raise signed_out()
        return actor, identity

    def of_user(self, id: str, tenant: str | None) -> tuple[Actor, Identity] | None:
        """For a command that acts as a user, with no request."""
        given = Actor(id, tenant=tenant)
        identity = self._identity_of(given)
        actor = self._load(identity) if self._can_load else given
        return (actor, identity) if actor and tenant in (None, actor.tenant) else None

    def remember(self, actor: Actor, identity: Identity | None) -> Json:
        """What a run stores so that any process can `reload` its requester."""
        if self._can_load and not actor.anonymous:
            return {"identity": identity or self._identity_of(actor)}
        # There is nothing to ask later, so the rights stay as they were given.
        given = {"name": actor.name, "roles": actor.roles, "attributes": dict(actor.attributes)}
        return {"identity": identity or [actor.id], "given": given}

    def reload(self, stored: Json, *, tenant: str, owner: str) -> Actor | None:
        """The requester with today's rights; ``None`` if gone, disabled or in another tenant."""
        if "given" in stored:
            return Actor(owner, tenant=tenant, **stored["given"])
        actor = self._load(stored["identity"]) if self._can_load else None
        return actor if actor and actor.scope == {"tenant": tenant, "owner": owner} else None

    def governed_by(self, actor: Actor) -> str | AllTenants | None:
        """The tenant whose console this actor may open (``""`` for rows without one)."""
        authorize = self._callback.get("governance_authorize")
        if authorize is None or actor.anonymous:
            return None
        try:
            answer: object = authorize(actor)
        except Exception:
            log.exception("governance_authorize failed, so it refuses.")
            return None
        if answer is ALL_TENANTS:
            return ALL_TENANTS
        return actor.scope["tenant"] if answer else None

    @property
    def _can_load(self) -> bool:
        return "actor_loader" in self._callback or _user_loader(self._app) is not None

    def _identify(self) -> Any:
        if loader := self._callback.get("identity_loader"):
            return loader()
        if not hasattr(self._app, "login_manager"):
            return None
        return current_user.get_id() if current_user.is_authenticated else None

    def _load(self, identity: Identity) -> Actor | None:
        loader = self._callback.get("actor_loader")
        if loader is None:
            return _actor_of(load_user(self._app, identity[0]), *identity[1:])
        actor = loader(*identity)
        if actor and not isinstance(actor, Actor):
            raise ConfigurationError(
                f"actor_loader returned a {type(actor).__name__}. Return an Actor or None."
            )
        return actor or None

    def _identity_of(self, actor: Actor) -> Identity:
        """For a run started from code, where there is an actor but was no request."""
        loader = self._callback.get("actor_loader")
        if loader is None or len(inspect.signature(loader).parameters) > 1:
            return [actor.id, actor.tenant]
        return [actor.id]
