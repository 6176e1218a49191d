"""Reads and writes records. Statements are built once: building one costs more than running it."""

from collections.abc import Collection, Iterable, Sequence
from functools import cache
from operator import attrgetter
from types import NoneType
from typing import Any, Generic, TypeVar

import sqlalchemy as sa

from flask_agora.messages import Json
from flask_agora.store import damage
from flask_agora.store.damage import Damaged
from flask_agora.store.statements import Statement
from flask_agora.store.tables import core, governance
from flask_agora.values.actors import Scope
from flask_agora.values.records import Approval, Call, Comment, Decision, Record, Run, Thread

R = TypeVar("R", bound=Record)
_FIXED = {"id", "tenant", "owner", "created_at", "uncounted"}
_OBJECT, _OBJECT_OR_NULL = (dict,), (dict, NoneType)
_ANY_JSON = (dict, list, str, int, float, bool, NoneType)


def owned(table: sa.Table, scope: Scope) -> sa.ColumnElement[bool]:
    return (table.c.tenant == scope["tenant"]) & (table.c.owner == scope["owner"])


class Rows(Generic[R]):
    """``json`` has the types that each JSON column may hold. Any other value is damaged."""

    def __init__(
        self, table: sa.Table, record: type[R], fixed: Iterable[str] = (), **json: tuple[type, ...]
    ) -> None:
        self._json = tuple(json.items())
        self.table, self.c, self._record = table, table.c, record
        self._names = table.c.keys()
        self._changing = [name for name in self._names if name not in {*_FIXED, *fixed}]
        self._all_values = attrgetter(*self._names)
        self._changing_values = attrgetter(*self._changing)
        by_id = table.c.id == sa.bindparam("key")
        self._get = Statement(table.select().where(by_id))
        self._lock = Statement(self._get.clause.with_for_update())
        self._insert = Statement(table.insert(), self._names)
        self.update_by_id = table.update().where(by_id)
        self._update = self.update_where()

    def update_where(self, *conditions: Any) -> Statement:
        """An update of the mutable columns, with conditions beside the id."""
        return Statement(self.update_by_id.where(*conditions), self._changing)

    def get(self, connection: sa.Connection, id: str, *, lock: bool = False) -> R | None:
        """By id alone. For an id that a client or a model gave, use `get_owned`."""
        found = self.fetch(connection, self._lock if lock else self._get, {"key": id})
        return found[0] if found else None

    def get_owned(self, connection: sa.Connection, id: str, scope: Scope) -> R | None:
        record = self.get(connection, id)
        return record if record and record.scope == scope else None

    def by_id(self, connection: sa.Connection, ids: Collection[str]) -> dict[str, R]:
        found = self.where(connection, self.c.id.in_(ids)) if ids else []
        return {each.id: each for each in found}

    def where(self, connection: sa.Connection, *conditions: Any, order: Any = None) -> list[R]:
        ordering = self.c.id if order is None else order
        return self.fetch(connection, self.table.select().where(*conditions).order_by(ordering))

    def fetch(self, connection: sa.Connection, query: Any, values: Json | None = None) -> list[R]:
        rows: Sequence[Sequence[Any]]
        if isinstance(query, Statement):
            rows = query.rows(connection, values or {})
        else:
            rows = connection.execute(query, values).all()
        found = []
        for row in rows:
            record = self._record(**dict(zip(self._names, row)))  # noqa: B905 (strict is slow)
            for name, kinds in self._json:
                if type(getattr(record, name)) not in kinds:
                    self._salvage(record, name, kinds[0])
            found.append(record)
        return found

    def _salvage(self, record: R, name: str, kind: type) -> None:
        setattr(record, name, damage.stand_in(getattr(record, name), kind))

    def is_damaged(self, record: R) -> bool:
        """Whether some of its JSON could not be read. It can be shown and ended, but never run."""
        return any(isinstance(getattr(record, name), Damaged) for name, _ in self._json)

    def insert(self, connection: sa.Connection, *records: R) -> None:
        rows = [dict(zip(self._names, self._all_values(each), strict=True)) for each in records]
        self._insert.write_each(connection, rows)

    def update(self, connection: sa.Connection, record: R) -> None:
        self._update.write(connection, self.changes(record))

    def changes(self, record: R, **conditions: Any) -> Json:
        """The values for a statement of `update_where`."""
        values = zip(self._changing, self._changing_values(record), strict=True)
        return dict(values, key=record.id, **conditions)


class ThreadRows(Rows[Thread]):
    def changes(self, record: Thread, **conditions: Any) -> Json:
        """Refuse to start a turn in a damaged thread, or to change a state that is not saved."""
        is_used = (record.active_run_id or record.state) and not record.deleted_at
        if is_used and isinstance(record.state, Damaged):
            raise damage.refusal()
        return super().changes(record, **conditions)


class RunRows(Rows[Run]):
    def changes(self, record: Run, **conditions: Any) -> Json:
        """Only its holder works on a run, so a damaged run is refused one."""
        if record.holder and self.is_damaged(record):
            raise damage.refusal()
        return super().changes(record, **conditions)


class CallRows(Rows[Call]):
    def _salvage(self, record: Call, name: str, kind: type) -> None:
        """A call that would be run next is read as closed."""
        super()._salvage(record, name, kind)
        if record.status == "open":
            status = "unknown" if record.started_at else "failed"
            record.close(status, "The call's stored data is unreadable.")


class ApprovalRows(Rows[Approval]):
    """Loads each approval with its decisions and comments. The counts spare most of the queries."""

    def fetch(
        self, connection: sa.Connection, query: Any, values: Json | None = None
    ) -> list[Approval]:
        found = super().fetch(connection, query, values)
        by_id = {approval.id: approval for approval in found}
        for decision in _rows_of(connection, decisions, [a for a in found if a.decision_count]):
            by_id[decision.approval_id].decisions.append(decision)
        for comment in _rows_of(connection, comments, [a for a in found if a.comment_count]):
            by_id[comment.approval_id].comments.append(comment)
        for approval in found:
            if type(approval.approver) is list and not _is_approver(approval.approver):
                self._salvage(approval, "approver", list)
            if approval.stages and not all(map(_is_stage, approval.stages)):
                self._salvage(approval, "stages", list)
        return found

    def _salvage(self, record: Approval, name: str, kind: type) -> None:
        super()._salvage(record, name, kind)
        record.details["unreadable"] = True

    def is_damaged(self, record: Approval) -> bool:
        return super().is_damaged(record) or any(map(decisions.is_damaged, record.decisions))


def _is_approver(value: Any) -> bool:
    return type(value) is str or (type(value) is list and all(type(x) is str for x in value))


def _is_stage(value: Any) -> bool:
    if type(value) is not dict or type(value.get("count")) is not int:
        return False
    names = ("approver", "escalate_to") if value.get("escalated") else ("approver",)
    return all(_is_approver(value.get(name)) for name in names)


def _rows_of(connection: sa.Connection, rows: Rows[R], parents: list[Approval]) -> list[R]:
    if not parents:
        return []
    if len(parents) == 1:
        keys = {"thread": parents[0].thread_id, "approval": parents[0].id}
        return rows.fetch(connection, _of_approval(rows.table), keys)
    threads, ids = [each.thread_id for each in parents], [each.id for each in parents]
    among = rows.c.thread_id.in_(threads), rows.c.approval_id.in_(ids)
    return rows.fetch(connection, _oldest_first(rows.table).where(*among))


@cache
def _of_approval(table: sa.Table) -> Statement:
    keys: Json = {"thread_id": sa.bindparam("thread"), "approval_id": sa.bindparam("approval")}
    return Statement(_oldest_first(table).filter_by(**keys))


def _oldest_first(table: sa.Table) -> sa.Select[Any]:
    return table.select().order_by(table.c.created_at, table.c.id)


threads = ThreadRows(
    core.threads, Thread, fixed=["root_id", "hidden", "unindexed_at"], state=_OBJECT
)
runs = RunRows(
    core.runs,
    Run,
    fixed=[
        *("thread_id", "root_thread_id", "agent", "input", "number", "parent_id", "persona"),
        *("model", "idempotency_key", "background"),
        # Another process sets this while the run is held, so the holder's copy is stale.
        "cancel_at",
    ],
    input=_OBJECT,
    state=_OBJECT,
    hold=_OBJECT_OR_NULL,
)
calls = CallRows(
    core.calls,
    Call,
    fixed=["run_id", "thread_id", "step", "position", "call_id", "tool"],
    arguments=_ANY_JSON,
    state=_OBJECT,
)
approvals = ApprovalRows(
    governance.approvals,
    Approval,
    fixed=["run_id", "thread_id", "call_row_id", "call_id", "tool", "comment_count"],
    details=_OBJECT,  # First, since salvaging the others marks it.
    arguments=_OBJECT,
    approver=(list, str),
    stages=(list, NoneType),
    given=_ANY_JSON,
    result=_ANY_JSON,
)
decisions = Rows(governance.decisions, Decision, identity=_OBJECT_OR_NULL)
comments = Rows(governance.comments, Comment)
_OF_RECORD: dict[type, Rows[Any]] = {Thread: threads, Run: runs, Call: calls, Approval: approvals}

_APPROVAL_OF = Statement(
    approvals.table.select().where(
        approvals.c.run_id == sa.bindparam("run"), approvals.c.call_row_id == sa.bindparam("call")
    )
)


def any_damaged(*records: Record) -> bool:
    return any(_OF_RECORD[type(each)].is_damaged(each) for each in records)


def approval_of(connection: sa.Connection, call: Call) -> Approval | None:
    found = approvals.fetch(connection, _APPROVAL_OF, {"run": call.run_id, "call": call.id})
    return found[0] if found else None


def call_of(connection: sa.Connection, approval: Approval) -> Call:
    """The call of an approval read in this transaction. It exists: both are deleted together."""
    call = calls.get(connection, approval.call_row_id)
    assert call is not None
    return call
