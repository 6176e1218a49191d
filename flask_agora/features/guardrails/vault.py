"""Placeholders, and the values behind those that may be restored."""

import hashlib
import hmac
import os
import string
import time
from collections.abc import Iterable, Mapping

import sqlalchemy as sa
from flask import Flask

from flask_agora.features.guardrails.rules import label
from flask_agora.features.guardrails.tables import redactions
from flask_agora.messages import new_id
from flask_agora.store.database import Store, insert_missing
from flask_agora.store.rows import owned
from flask_agora.values.actors import Scope

_c = redactions.c
_UNSENT_SECONDS = 30 * 24 * 3600
_A_STATEMENT = 500


class Vault:
    def __init__(self, app: Flask, store: Store) -> None:
        self._store = store
        secret = app.secret_key or os.urandom(32)
        self._key = secret.encode() if isinstance(secret, str) else secret

    def placeholder(self, scope: Scope, kind: str, value: str) -> str:
        """A placeholder that is stable for one owner and value, and does not reveal it."""
        message = ascii(("agora.placeholder", scope["tenant"], scope["owner"], value)).encode()
        digest = hmac.digest(self._key, message, "sha256")
        tag = "".join(string.ascii_lowercase[byte % 26] for byte in digest[:10])
        return f"[{label(kind)}_{tag}]"

    def keep(self, scope: Scope, thread_id: str | None, values: Mapping[str, str]) -> list[str]:
        """Store the values, and return the rows' ids. The rows are erased with the thread."""
        shared = {**scope, "thread_id": thread_id, "created_at": time.time()}
        rows = [
            {"id": _row_id(thread_id, name), "placeholder": name, "value": value, **shared}
            for name, value in values.items()
        ]
        with self._store.write() as connection:
            connection.execute(insert_missing(connection, redactions), rows)
        return [str(row["id"]) for row in rows]

    def assign(self, connection: sa.Connection, ids: list[str], thread_id: str) -> None:
        statement = redactions.update().where(_c.id == sa.bindparam("row"))
        connection.execute(statement, [{"row": id, "thread_id": thread_id} for id in ids])

    def values(self, scope: Scope, placeholders: Iterable[str]) -> dict[str, str]:
        names = list(placeholders)
        found: dict[str, str] = {}
        query = sa.select(_c.placeholder, _c.value).where(owned(redactions, scope))
        for start in range(0, len(names), _A_STATEMENT):
            some = _c.placeholder.in_(names[start : start + _A_STATEMENT])
            with self._store.read() as connection:
                for name, value in connection.execute(query.where(some)):
                    found[name] = value
        return found

    def drop_unsent(self) -> None:
        """Delete the values of messages that were refused or withdrawn after their check."""
        unsent = _c.thread_id.is_(None) & (_c.created_at < time.time() - _UNSENT_SECONDS)
        with self._store.read() as connection:
            if connection.scalar(sa.select(_c.id).where(unsent).limit(1)) is None:
                return
        with self._store.write() as connection:
            connection.execute(redactions.delete().where(unsent))


def _row_id(thread_id: str | None, placeholder: str) -> str:
    if thread_id is None:
        return new_id()
    return hashlib.sha256(f"{thread_id}{placeholder}".encode()).hexdigest()[:32]
