"""Actors that no request vouches for: those that code gives, and the owners of earlier rows."""

from __future__ import annotations

import logging
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

import sqlalchemy as sa
from flask import has_request_context

from flask_agora.host.contexts import host_context, request_origin
from flask_agora.host.identity.savepoints import protected_session
from flask_agora.store.database import UNAVAILABLE
from flask_agora.store.tables.core import counters, threads
from flask_agora.values.actors import Actor

if TYPE_CHECKING:
    from flask_agora.runtime import Runtime

log = logging.getLogger(__name__)

_BATCH = 200
_UNLINKED = counters.c.name == "unlinked_logins"


def loader_context(runtime: Runtime) -> AbstractContextManager[None]:
    """A ``user_loader`` is written for requests, so a script or a command is lent one."""
    if not hasattr(runtime.app, "login_manager"):
        return nullcontext()
    if has_request_context():
        return protected_session(runtime.app)
    return host_context(runtime.app, request_origin(runtime.app))


def resolve(runtime: Runtime, actor: Actor, *, acting: bool = False) -> Actor:
    """The actor, with the owner of their rows. One who is ``acting`` must be an active user."""
    with loader_context(runtime):
        return runtime.identities.of_code(actor, acting=acting)


class EarlierLogins:
    """After the upgrade that added ``agora_logins``, notes whose login each thread's owner is.

    A user who changes their password before they next open the chat would lose it otherwise.
    """

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._after: tuple[str, ...] | None = ("", "")

    def sweep(self) -> None:
        if self._after is None:
            return
        store, scope = self._runtime.store, (threads.c.tenant, threads.c.owner)
        query = sa.select(*scope).distinct().where(sa.tuple_(*scope) > self._after)
        with store.read() as connection:
            if connection.scalar(sa.select(counters.c.value).where(_UNLINKED)) is None:
                self._after = None
                return
            page = connection.execute(query.order_by(*scope).limit(_BATCH)).all()
        for tenant, owner in page:
            try:
                resolve(self._runtime, Actor(owner, tenant=tenant))
            except UNAVAILABLE:
                raise
            except Exception:
                log.exception("A loader failed for the owner of a thread.")
            self._after = tenant, owner
        if len(page) < _BATCH:
            with store.write() as connection:
                connection.execute(counters.delete().where(_UNLINKED))
