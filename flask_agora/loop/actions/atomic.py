"""Runs an atomic action in one transaction of the host's database, with its receipt."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import sqlalchemy as sa

from flask_agora.governance.gate import Gate
from flask_agora.host import writes
from flask_agora.host.writes import Changes, Guard
from flask_agora.loop.actions import receipts
from flask_agora.loop.actions.receipts import Bind
from flask_agora.loop.invoke import Invocation, action_success
from flask_agora.runs.active_call import ActiveCall
from flask_agora.runs.outcomes import CallOutcome, bounded
from flask_agora.store.database import is_outage
from flask_agora.values.errors import ToolError
from flask_agora.values.records import Approval

INTERRUPTED = "interrupted"
"""A marker in place of a status: only the receipt can tell whether the attempt committed."""

_SAVEPOINT_WORDS = ("savepoint", "release", "rollback")


class AtomicInvocation(Invocation):
    """``may_commit`` is asked once, just before the commit."""

    def __init__(
        self, call: ActiveCall, gate: Gate, approval: Approval, may_commit: Callable[[], bool]
    ) -> None:
        super().__init__(call, gate)
        self._approval, self._may_commit = approval, may_commit
        self._committing = False

    def perform(self) -> tuple[Any, CallOutcome]:
        with SessionTransaction(self.app.extensions["sqlalchemy"], self.call.name) as transaction:
            with transaction.joined() as session:
                value = self.call_function()
                session.flush()
                outcome = action_success(self.call, value)
                session.commit()
            connection = transaction.written()
            if not self._may_commit():
                raise ToolError("It was given up before it finished, and changed nothing.")
            self._committing = True
            result = {"text": bounded(outcome.text), "is_json": outcome.value is not None}
            receipts.write(connection, self._approval, result | {"metadata": self.call.metadata})
            transaction.commit(connection)
        return value, outcome

    def status_after(self, error: BaseException, *, refused: bool) -> str:
        return INTERRUPTED if self._committing or is_outage(error) else "failed"

    def is_worth_retrying(self, error: Exception) -> bool:
        return not self._committing and super().is_worth_retrying(error)


class SessionTransaction(Guard, ExitStack):
    """A transaction in each database that ``db.session`` uses, of which one may be committed."""

    def __init__(self, database: Any, action: str) -> None:
        ExitStack.__init__(self)
        Guard.__init__(
            self,
            f"The atomic action {action} tried to commit outside db.session. Make all its changes "
            "through the db.session that it starts with, or take atomic=True away.",
        )
        self._database, self._action = database, action
        self._connections: dict[sa.Engine, sa.Connection] = {}
        self._transactions: dict[sa.Connection, sa.Transaction] = {}
        self._savepoints: dict[sa.Connection, list[str]] = {}
        self._written: sa.Connection | None = None
        self._default: Bind | None = database.engines.get(None)

    @contextmanager
    def joined(self) -> Iterator[Any]:
        """Inside, the session's own transactions are savepoints of ours."""
        session = self._database.session()
        session.rollback()
        if self._default:
            receipts.create_table(self._default)
        find_bind, mode = session.get_bind, session.join_transaction_mode
        session.get_bind = lambda *given, **named: self._connection(find_bind(*given, **named))
        session.join_transaction_mode = "create_savepoint"
        try:
            with self.watching():
                try:
                    yield session
                finally:
                    writes.roll_back_session(session)
        finally:
            del session.get_bind
            session.join_transaction_mode = mode

    def written(self) -> sa.Connection:
        """The connection to commit. A write through a function or a raw cursor may be unseen."""
        if self._written is None:
            likely = sorted(self._transactions, key=writes.changes_in, reverse=True)
            if not (likely and writes.changes_in(likely[0])):
                first: Bind = next(iter(self._database.engines.values()))
                likely = [self._connection(self._default or first)]
            self._write_to(likely[0])
        assert self._written is not None
        return self._written

    def commit(self, connection: sa.Connection) -> None:
        self._transactions[connection].commit()

    def before_statement(
        self, connection: sa.Connection, cursor: Any, statement: str, changes: Changes
    ) -> str:
        if connection in self._transactions:
            if changes is Changes.CERTAIN:
                self._write_to(connection)
            if connection in self._savepoints:
                statement = self._begin_at_first_write(connection, cursor, statement, changes)
        return super().before_statement(connection, cursor, statement, changes)

    def _connection(self, bind: Bind) -> sa.Connection:
        if bind.engine in self._connections:
            return self._connections[bind.engine]
        transaction: sa.Transaction
        if isinstance(bind, sa.Connection):
            connection, transaction = bind, bind.begin_nested()
        else:
            connection = self.enter_context(bind.connect())
            if connection.dialect.name == "sqlite":
                self._savepoints[connection] = []
            elif writes.autocommits(connection):
                connection.execution_options(isolation_level="READ COMMITTED")
            transaction = connection.begin()
        self.callback(transaction.close)
        self._connections[bind.engine], self._transactions[connection] = connection, transaction
        return connection

    def _write_to(self, connection: sa.Connection) -> None:
        if self._written is connection:
            return
        if self._written is not None:
            keys = {bind.engine: key for key, bind in self._database.engines.items()}
            first, second = (keys.get(c.engine) or "default" for c in (self._written, connection))
            self.refuse(
                f"The atomic action {self._action} wrote to more than one bind: {first} and "
                f"{second}. They cannot commit together, so nothing was changed. Write to one, "
                "or take atomic=True away."
            )
        self._written = connection
        if not (self._default and self._default.engine is connection.engine):
            with writes.guarded_by(None):
                receipts.create_table(connection.engine)

    def _begin_at_first_write(
        self, connection: sa.Connection, cursor: Any, statement: str, changes: Changes
    ) -> str:
        """Defer SQLite's savepoints until the first write, so that reading locks nothing."""
        in_transaction = cursor.connection.in_transaction
        if not in_transaction and changes is not Changes.CERTAIN:
            if writes.first_word(statement) not in _SAVEPOINT_WORDS:
                return statement
            self._savepoints[connection].append(statement)
            return ""
        if not in_transaction:
            cursor.execute("BEGIN IMMEDIATE")
        for held in self._savepoints.pop(connection):
            cursor.execute(held)
        return statement
