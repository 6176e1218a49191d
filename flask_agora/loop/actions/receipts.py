"""Receipts, in the host's own database, of whether an attempt at an atomic action committed.

Each attempt has one key. The executor inserts it with the action's writes, and recovery inserts it
empty, so whichever comes second fails: that is what stops a frozen executor from committing.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from time import time
from typing import Any

import sqlalchemy as sa
from flask import Flask
from sqlalchemy.exc import DBAPIError, IntegrityError

from flask_agora.messages import Json
from flask_agora.store import rows
from flask_agora.store.database import Store
from flask_agora.store.tables.governance import receipts
from flask_agora.values.records import Approval

Bind = sa.Engine | sa.Connection
"""A host's tests may put a connection in an engine's place, to roll everything back."""

_r = receipts.c


def binds_of(app: Flask) -> dict[str | None, Bind]:
    database = app.extensions.get("sqlalchemy")
    with app.app_context():
        return dict(database.engines) if database else {}


@contextmanager
def _transaction(bind: Bind) -> Iterator[sa.Connection]:
    if isinstance(bind, sa.Connection):
        with bind.begin_nested():
            yield bind
    else:
        with bind.begin() as connection:
            yield connection


def _has_table(bind: Bind) -> bool:
    return sa.inspect(bind).has_table(receipts.name)


def create_table(bind: Bind) -> None:
    if _has_table(bind):
        return
    try:
        with _transaction(bind) as connection:
            receipts.create(connection)
    except DBAPIError:
        if not _has_table(bind):  # If the table exists, another process created it first.
            raise


def write(connection: sa.Connection, approval: Approval, result: Json) -> None:
    row = _key(approval) | {"committed": True, "result": result, "result_at": time()}
    connection.execute(receipts.insert(), row)


def close(app: Flask, approval: Approval) -> Json | None:
    """The latest attempt's result, or ``None`` if it did not commit and now never can."""
    for bind in filter(_has_table, binds_of(app).values()):
        try:
            with _transaction(bind) as connection, _without_waiting(connection):
                connection.execute(receipts.insert(), _key(approval) | {"committed": False})
        except IntegrityError:
            with _transaction(bind) as connection:
                receipt = connection.execute(receipts.select().filter_by(**_key(approval))).one()
            if receipt.committed:
                return dict(receipt.result or {})
    return None


def clear_results(app: Flask, store: Store) -> None:
    """Clear the results that the store now holds, so that erasure can skip the receipts."""
    for bind in filter(_has_table, binds_of(app).values()):
        with _transaction(bind) as connection:
            held = set(connection.scalars(sa.select(_r.approval_id).where(_r.result_at > 0)))
        column = rows.approvals.c
        executing = sa.select(column.id).where(column.id.in_(held), column.status == "executing")
        with store.read() as connection:
            stored = held - set(connection.scalars(executing))
        if stored:
            clear = receipts.update().where(_r.approval_id.in_(stored), _r.committed)
            with _transaction(bind) as connection, _without_waiting(connection):
                connection.execute(clear.values(result=None, result_at=None))


def _key(approval: Approval) -> dict[str, Any]:
    return {"approval_id": approval.id, "attempt": approval.attempts}


@contextmanager
def _without_waiting(connection: sa.Connection) -> Iterator[None]:
    """SQLite waits for a lock without yielding, which would stop every greenlet for seconds."""
    if connection.dialect.name != "sqlite":
        yield
        return
    usual = connection.exec_driver_sql("PRAGMA busy_timeout").scalar_one()
    connection.exec_driver_sql("PRAGMA busy_timeout=100")
    try:
        yield
    finally:
        connection.exec_driver_sql(f"PRAGMA busy_timeout={int(usual)}")
