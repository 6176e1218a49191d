"""Calls the host's loaders in the host's own session, without changing the session's state."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import sqlalchemy as sa
from flask import Flask
from sqlalchemy.orm import scoped_session

from flask_agora.compat import connections_in


@contextmanager
def protected_session(app: Flask) -> Iterator[None]:
    """Inside, ``db.session`` flushes nothing, and a failed query does not abort its transaction."""
    scoped = getattr(app.extensions.get("sqlalchemy"), "session", None)
    if not isinstance(scoped, scoped_session):
        yield
        return
    session, savepoints = scoped(), []

    def protect(_session: Any, _transaction: Any, connection: sa.Connection) -> None:
        # Other databases survive a failed query. The session's own savepoint would flush.
        if connection.dialect.name == "postgresql":
            savepoints.append(connection.begin_nested())

    if transaction := session.get_transaction():
        for connection in connections_in(transaction):
            protect(session, transaction, connection)
    sa.event.listen(session, "after_begin", protect)
    failed = True
    try:
        with session.no_autoflush:
            yield
        failed = False
    finally:
        sa.event.remove(session, "after_begin", protect)
        for savepoint in reversed(savepoints):
            # A loader that commits has ended the savepoint. An outage is left for the host to find.
            if savepoint.is_active:
                with suppress(sa.exc.DBAPIError):
                    savepoint.rollback() if failed else savepoint.commit()
