"""Maps users to owners, where Flask-Login's ``get_id()`` is not the user's primary key.

Such a *login* may change, as a token does with the password. A user's rows stay under the first
login that we saw, so none is ever moved, and keys that were derived from the owner stay valid.
"""

import hashlib
from collections.abc import Callable
from typing import Any, NamedTuple

import sqlalchemy as sa

from flask_agora.store.database import Store, insert_missing
from flask_agora.store.tables.core import logins

_TRAITS = ("email", "username", "created_at")

_c = logins.c


class UserKey(NamedTuple):
    """Identifies a user, whatever their login is."""

    model: str
    """The user's table, or their class if they are not in a table."""
    id: str


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii([str(part) for part in parts]).encode()).hexdigest()[:32]


def _traits_of(user: Any) -> list[str]:
    """Digests that tell a user from a later one who is given the same primary key."""
    values = {name: getattr(user, name, None) for name in _TRAITS}
    return [_digest(name, value) for name, value in values.items() if value]


class Logins:
    def __init__(self, store: Store) -> None:
        self._store = store

    def where(self, tenant: str, **equal: str) -> list[sa.Row[Any]]:
        query = logins.select().filter_by(tenant=tenant, **equal).order_by(_c.owner)
        with self._store.read() as connection:
            return list(connection.execute(query))

    def owner(
        self,
        tenant: str,
        key: UserKey,
        login: str,
        user: Any,
        *,
        is_anothers: Callable[[str], bool],
        record: bool,
    ) -> str:
        """The user's owner id. ``is_anothers`` tells whether an old login signs in another user."""
        traits = _traits_of(user)
        rows = self.where(tenant, user_id=key.id, model=key.model)
        known = next((row for row in rows if row.login == login), None) or next(
            (row for row in rows if _alike(row.traits, traits) and not is_anothers(row.login)), None
        )
        latest = {"login": login, "traits": traits}
        if known:
            if record and (known.login, known.traits) != (login, traits):
                update = logins.update().filter_by(tenant=tenant, owner=known.owner)
                with self._store.write() as connection:
                    connection.execute(update.values(latest))
            return str(known.owner)
        # A reused login, such as an email address, stays the owner id of its first user.
        holders = [(row.model, row.user_id, row.login) for row in self.where(tenant, owner=login)]
        is_taken = holders not in ([], [(*key, login)])
        owner = f"user:{_digest(*key, login)}" if is_taken else login
        if record:
            row = {"tenant": tenant, "owner": owner, "model": key.model, "user_id": key.id}
            with self._store.write() as connection:
                connection.execute(insert_missing(connection, logins), row | latest)
        return owner


def _alike(before: list[str], now: list[str]) -> bool:
    return not before or not set(before).isdisjoint(now)
