"""Calls the host's loaders, and Flask-Login's. Nothing here needs our database."""

import inspect
from typing import Any, NamedTuple

from flask import Flask
from flask_login import current_user

from flask_agora.compat import unproxied
from flask_agora.host.declarations import Declarations
from flask_agora.host.identity.users import find_user, is_active, load_user, login_of, user_loader
from flask_agora.values.actors import Actor
from flask_agora.values.errors import ConfigurationError, Disowned

Identity = list[Any]
"""The arguments of the actor loader: ``[user_id]`` or ``[user_id, tenant]``."""


class Loaded(NamedTuple):
    actor: Actor
    identity: Identity
    user: Any
    """Flask-Login's user object, if there is one."""


class Loaders:
    """Each method needs an app context."""

    def __init__(self, app: Flask, declarations: Declarations) -> None:
        self._app = app
        self._callback = declarations.callback

    @property
    def can_load(self) -> bool:
        return "actor_loader" in self._callback or user_loader(self._app) is not None

    def of_request(self) -> Loaded | None:
        """``None`` if nobody is signed in. Raises `Disowned` for a user who has no actor."""
        if loader := self._callback.get("identity_loader"):
            found = loader()
            identity = [
                _storable(each) for each in (found if isinstance(found, tuple) else [found])
            ]
            if identity[0] is None:
                return None
            if not self.can_load:
                return Loaded(Actor(identity[0], tenant=[*identity, None][1]), identity, None)
            user = load_user(self._app, identity[0])
        elif hasattr(self._app, "login_manager") and current_user.is_authenticated:
            user = unproxied(current_user)
            identity = [_storable(user.get_id())]
            if identity[0] is None:
                return None
        else:
            return None
        if loaded := self.load(identity, user):
            return loaded
        raise Disowned

    def load(self, identity: Identity, user: Any) -> Loaded | None:
        """``None`` if the actor loader says so, or Flask-Login says that they are not active."""
        loader = self._callback.get("actor_loader")
        if self._is_disabled(str(identity[0]), user):
            return None
        actor = loader(*identity) if loader else user and _actor_of(user, *identity[1:])
        if actor and not isinstance(actor, Actor):
            raise ConfigurationError(
                f"actor_loader returned a {type(actor).__name__}. Return an Actor or None."
            )
        return Loaded(actor, identity, user) if actor else None

    def identity_of(self, actor: Actor) -> Identity:
        """For a run started from code, where there is an actor but was no request."""
        loader = self._callback.get("actor_loader")
        if loader is None or len(inspect.signature(loader).parameters) > 1:
            return [actor.id, actor.tenant]
        return [actor.id]

    def _is_disabled(self, login: str, user: Any) -> bool:
        if user is None:
            # A user loader may leave inactive users out, and a host may have only a request loader.
            user = find_user(self._app, login)
            if login_of(user) != login:
                return False
        return not is_active(user)


def _actor_of(user: Any, tenant: object = None) -> Actor:
    name = getattr(user, "name", None)
    return Actor(user.get_id(), name=name if isinstance(name, str) else None, tenant=tenant)


def _storable(value: object) -> Any:
    return value if value is None or isinstance(value, str | int) else str(value)
