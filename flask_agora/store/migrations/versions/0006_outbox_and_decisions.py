"""Adds the outbox and decisions, and links an approval to its call by a column."""

import time
from typing import Any

import sqlalchemy as sa
from alembic.operations import Operations

from flask_agora.store.tables.base import Id, JsonText, LongText, Name, Timestamp

revision = "0006"
down_revision = "0005"

_OPTIONS: dict[str, Any] = {"mysql_charset": "utf8mb4", "mariadb_charset": "utf8mb4"}
_schema = sa.MetaData()
_outbox = sa.Table(
    "agora_outbox",
    _schema,
    sa.Column("id", Id, primary_key=True),
    sa.Column("job", Id, nullable=False),
    sa.Column("subject", Id, nullable=False),
    sa.Column("place", Id, nullable=False),
    sa.Column("tenant", Name, nullable=False),
    sa.Column("thread_id", Id),
    sa.Column("created_at", Timestamp, nullable=False),
    sa.Column("due_at", Timestamp, nullable=False),
    sa.Index("agora_outbox_due", "due_at"),
    sa.Index("agora_outbox_thread", "thread_id"),
    **_OPTIONS,
)
_decisions = sa.Table(
    "agora_decisions",
    _schema,
    sa.Column("id", Id, primary_key=True),
    sa.Column("tenant", Name, nullable=False),
    sa.Column("owner", Name, nullable=False),
    sa.Column("created_at", Timestamp, nullable=False),
    sa.Column("approval_id", Id, nullable=False),
    sa.Column("thread_id", Id, nullable=False),
    sa.Column("revision", sa.Integer, nullable=False),
    sa.Column("verdict", Id, nullable=False),
    sa.Column("via", Name, nullable=False),
    sa.Column("reason", LongText),
    sa.Column("send_key", Id),
    sa.Index("agora_decisions_thread", "thread_id", "approval_id"),
    sa.Index("agora_decisions_owner", "tenant", "owner"),
    **_OPTIONS,
)

# The first is the sign that the rows have yet to be copied.
_UNUSED = (
    ("agora_ingests", "due_at"),
    ("agora_approvals", "due_at"),
    ("agora_audit", "topic"),
    ("agora_audit_parts", "topic"),
    ("agora_audit_parts", "of_tenant"),
)

# For each kind of waiting work: its id, job, subject, place, tenant, thread and time.
_APPROVALS = """
    SELECT a.id,
        CASE a.status WHEN 'pending' THEN 'approval.expire' WHEN 'approved' THEN 'approval.execute'
            ELSE 'approval.announce_settled' END,
        a.id,
        CASE WHEN a.status <> 'approved' THEN 'inline'
            WHEN a.mode = 'independent' OR r.background THEN 'worker' ELSE 'task' END,
        a.tenant, a.thread_id, :now, CASE a.status WHEN 'pending' THEN a.expires_at ELSE :now END
    FROM agora_approvals a JOIN agora_runs r ON r.id = a.run_id
    WHERE a.status IN ('pending', 'approved') OR (a.status <> 'executing' AND a.due_at IS NOT NULL)
"""
_WAITS = """
    SELECT MIN(c.id), 'delegation.end_wait', c.run_id, 'inline', r.tenant, r.root_thread_id,
        :now, c.wake_at
    FROM agora_calls c JOIN agora_runs r ON r.id = c.run_id WHERE c.wake_at IS NOT NULL
    GROUP BY c.run_id, r.tenant, r.root_thread_id, c.wake_at
"""
_SUMMARIES = """
    SELECT DISTINCT thread_id, 'compaction.summarize', thread_id, 'worker', tenant, thread_id,
        :now, :now
    FROM agora_summaries WHERE due_at IS NOT NULL
"""
_INGESTS = """
    SELECT id, 'retrieval.index', id, 'worker', tenant, NULL, :now, :now
    FROM agora_ingests WHERE due_at IS NOT NULL
"""
# Only the audit log knows the tenant of a decider who governs all of them.
_DECISIONS = """
    INSERT INTO agora_decisions
        (id, tenant, owner, created_at, approval_id, thread_id, revision, verdict, via, reason)
    SELECT a.id,
        COALESCE((
            SELECT MIN(p.tenant) FROM agora_audit e JOIN agora_audit_parts p ON p.entry_id = e.id
            WHERE e.subject = a.id AND p.part = 'actor' AND p.owner = a.decided_by
        ), a.tenant),
        a.decided_by, COALESCE(a.decided_at, a.created_at), a.id, a.thread_id, a.revision,
        CASE a.status WHEN 'rejected' THEN 'rejected' ELSE 'approved' END,
        COALESCE(a.decided_via, ''), a.reason
    FROM agora_approvals a
    WHERE a.decided_by IS NOT NULL
        AND NOT EXISTS (SELECT 1 FROM agora_decisions d WHERE d.id = a.id)
"""


def upgrade(op: Operations) -> None:
    """Each step can run again, since MySQL cannot roll back an attempt that was cut off."""
    connection = op.get_bind()
    for table in (_outbox, _decisions):
        table.create(connection, checkfirst=True)
        for index in table.indexes:
            index.create(connection, checkfirst=True)
    _add_column(op, "agora_approvals", sa.Column("call_row_id", Id))
    _add_column(op, "agora_approvals", sa.Column("lease_until", Timestamp))
    _add_column(op, "agora_ingests", sa.Column("failed", sa.Boolean))
    if _has_column(connection, "agora_ingests", "due_at"):
        _copy_rows(connection)
    for name in ("approvals_due", "ingests_due", "summaries_due", "calls_wake"):
        table_name = f"agora_{name.partition('_')[0]}"
        if sa.inspect(connection).has_index(table_name, f"agora_{name}"):
            op.drop_index(f"agora_{name}", table_name)
    for table_name, column in _UNUSED:
        if _has_column(connection, table_name, column):
            op.drop_column(table_name, column)
    if not sa.inspect(connection).has_index("agora_approvals", "agora_approvals_lease"):
        leased = sa.text("lease_until IS NOT NULL")
        op.create_index(
            "agora_approvals_lease",
            "agora_approvals",
            ["lease_until"],
            sqlite_where=leased,
            postgresql_where=leased,
        )


def _copy_rows(connection: sa.Connection) -> None:
    for statement in (
        "UPDATE agora_approvals SET call_row_id = id",
        "UPDATE agora_approvals SET lease_until = due_at WHERE status = 'executing'",
        "UPDATE agora_ingests SET failed = TRUE WHERE position = 0 AND due_at IS NULL",
        "DELETE FROM agora_outbox",
        _DECISIONS,
    ):
        connection.execute(sa.text(statement))
    now = sa.bindparam("now", time.time(), Timestamp)
    for waiting in (_APPROVALS, _WAITS, _SUMMARIES, _INGESTS):
        insert = f"INSERT INTO agora_outbox ({', '.join(_outbox.c.keys())}) {waiting}"
        connection.execute(sa.text(insert).bindparams(now))
    _copy_send_keys(connection)


def _copy_send_keys(connection: sa.Connection) -> None:
    approvals = sa.table(
        "agora_approvals", sa.column("id"), sa.column("decided_via"), sa.column("details", JsonText)
    )
    by_text = sa.select(approvals.c.id, approvals.c.details).where(
        approvals.c.decided_via == "text"
    )
    for id, details in connection.execute(by_text).all():
        if key := details.get("sendKey"):
            connection.execute(_decisions.update().filter_by(id=id).values(send_key=key))


def _has_column(connection: sa.Connection, table: str, name: str) -> bool:
    return any(column["name"] == name for column in sa.inspect(connection).get_columns(table))


def _add_column(op: Operations, table: str, column: sa.Column[Any]) -> None:
    if not _has_column(op.get_bind(), table, column.name):
        op.add_column(table, column)
