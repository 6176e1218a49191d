"""Connections to PostgreSQL or MySQL, with limits on how long they wait and are waited for."""

import contextlib
import math
import os
import socket
import time
import weakref
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.exc import DisconnectionError, InterfaceError, OperationalError

from flask_agora.compat import open_through, pool_capacity, socket_number, stop_pre_ping
from flask_agora.store.opener import Opener
from flask_agora.store.statements import Reading, Writing
from flask_agora.values.errors import ConfigurationError

_PING_AFTER_SECONDS = 1
_CONNECT_SECONDS = 5
_FOUND_ROWS = 2
"""The flag by which a MySQL client asks for the rows that an UPDATE matched, changed or not."""
_CLOCKS = {
    "postgresql": "SELECT extract(epoch FROM clock_timestamp())",
    "mysql": "SELECT unix_timestamp(now(3))",
}


class Server:
    """The server ends a transaction that is idle for ``timeout`` seconds, which frees its locks.

    A wait for a lock may take twice that, so that it outlasts a holder that is frozen.
    """

    def __init__(self, source: sa.URL | sa.Engine, dialect: str, timeout: float) -> None:
        self.engine = _engine(source)
        self.capacity = pool_capacity(self.engine.pool)
        """The most connections that the pool opens, if it has a limit."""
        self.returned_at = 0.0
        """When a connection last came back to the pool."""
        self._dialect, self._timeout = dialect, timeout
        self._open: weakref.WeakSet[Any] = weakref.WeakSet()
        self._opener = Opener()
        open_through(self.engine.pool, self._opener.open)
        sa.event.listen(self.engine, "connect", self._prepare)
        sa.event.listen(self.engine, "checkin", self._note_return)
        sa.event.listen(self.engine, "checkout", self._ping_if_idle)
        sa.event.listen(self.engine, "handle_error", _as_outage)

    @contextlib.contextmanager
    def transaction(self, *, redoable: bool) -> Iterator[Writing]:
        """A server's commit does not stop other greenlets, so all wait for its disk."""
        connection = Writing(self.engine)
        try:
            with connection, connection.begin():
                if connection.info.get("pooled"):
                    connection.exec_driver_sql(self._postgresql_timeouts(local=True))
                yield connection
                connection.finish()
        finally:
            connection.forget()

    def is_in_use(self) -> bool:
        """Whether a connection is out of the pool, or being opened for it."""
        pool = self.engine.pool
        return isinstance(pool, sa.QueuePool) and pool.checkedout() > 0

    def clock_offset(self) -> float:
        """The least that the server's clock can be ahead of this machine's, or behind it."""
        with Reading(self.engine) as connection:
            before = time.time()
            theirs = float(connection.exec_driver_sql(_CLOCKS[self._dialect]).scalar_one())
            return theirs - min(max(theirs, before), time.time())

    def probe(self) -> None:
        """Return once the server has answered on a new connection."""
        pool = self.engine.pool.recreate()
        try:
            pool.connect().close()
        finally:
            pool.dispose()

    def cut_connections(self) -> None:
        """Make whoever waits for the server's answer fail at once."""
        self._opener.give_up()
        for connection in list(self._open):
            # Each driver has its own error for a connection that is closed already.
            with (
                contextlib.suppress(Exception),
                socket.socket(fileno=os.dup(socket_number(connection))) as duplicate,
            ):
                duplicate.shutdown(socket.SHUT_RDWR)

    def _prepare(self, connection: Any, record: Any) -> None:
        self._open.add(connection)
        cursor = connection.cursor()
        if self._dialect == "mysql":
            _require_found_rows(connection)
            # MySQL skips the comment: only MariaDB can end idle transactions.
            cursor.execute(
                f"SET SESSION innodb_lock_wait_timeout = {math.ceil(2 * self._timeout)}"
                f" /*M!100300 , idle_transaction_timeout = {math.ceil(self._timeout)} */"
            )
        elif _is_pooled(connection, cursor):
            # The session is shared with other clients, so nothing may outlast a transaction.
            record.info["pooled"] = True
            if hasattr(connection, "prepare_threshold"):
                connection.prepare_threshold = None
        else:
            cursor.execute(self._postgresql_timeouts(local=False))
        cursor.close()
        connection.commit()

    def _postgresql_timeouts(self, *, local: bool) -> str:
        idle = math.ceil(self._timeout * 1000)
        return (
            f"SELECT set_config('idle_in_transaction_session_timeout', '{idle}', {local}),"
            f" set_config('lock_timeout', '{2 * idle}', {local})"
        )

    def _note_return(self, _: object, record: Any) -> None:
        self.returned_at = record.info["returned"] = time.monotonic()

    def _ping_if_idle(self, connection: Any, record: Any, _: object) -> None:
        now = time.monotonic()
        if now - record.info.pop("returned", now) > _PING_AFTER_SECONDS:
            try:
                self.engine.dialect.do_ping(connection)
            except self.engine.dialect.loaded_dbapi.Error as error:
                raise DisconnectionError from error


def _engine(source: sa.URL | sa.Engine) -> sa.Engine:
    options: dict[str, Any] = {"isolation_level": "READ COMMITTED", "hide_parameters": True}
    if isinstance(source, sa.URL):
        timeout = {"connect_timeout": str(_CONNECT_SECONDS), **source.query}
        return sa.create_engine(source.set(query=timeout), **options)
    # A copy of the host's pool has the same settings, yet neither pool can starve the other.
    pool = source.pool.recreate()
    # `_ping_if_idle` replaces the pre-ping, and skips a recently used connection.
    stop_pre_ping(pool)
    return sa.create_engine(source.url, pool=pool, **options)


def _is_pooled(connection: Any, cursor: Any) -> bool:
    """A pooler such as PgBouncer greets each client with a made-up process id."""
    cursor.execute("SELECT pg_backend_pid()")
    greeted_with = getattr(getattr(connection, "info", None), "backend_pid", None)
    return bool(cursor.fetchone()[0] != greeted_with)


def _as_outage(context: ExceptionContext) -> OperationalError | None:
    """psycopg raises `InternalError` when the server has ended an idle transaction."""
    is_named_so = isinstance(context.sqlalchemy_exception, OperationalError | InterfaceError)
    if is_named_so or not (context.is_disconnect and context.sqlalchemy_exception):
        return None
    return OperationalError(
        context.statement, None, context.original_exception, connection_invalidated=True
    )


def _require_found_rows(connection: Any) -> None:
    """SQLAlchemy sets the flag, but a host's own ``creator`` or ``client_flag`` drops it."""
    if not getattr(connection, "client_flag", _FOUND_ROWS) & _FOUND_ROWS:
        raise ConfigurationError(
            "The app's MySQL connections count only the rows that an UPDATE changes. Add "
            "CLIENT.FOUND_ROWS to their client_flag, or set AGORA_DATABASE_URL."
        )
