"""The first tables, as a copy that later changes to `flask_agora.store.tables` leave alone."""

from typing import Any

import sqlalchemy as sa
from alembic.operations import Operations
from sqlalchemy.dialects.mysql import MEDIUMBLOB

from flask_agora.store.tables.base import Id, JsonText, LongText, Name, Serial, Timestamp

revision = "0001"
down_revision = None

metadata = sa.MetaData()
_WIDE = sa.Numeric(30, 0).with_variant(sa.BigInteger(), "sqlite")
_BYTES = sa.LargeBinary().with_variant(MEDIUMBLOB(), "mysql", "mariadb")
_FULL_TEXT_INDEX = "agora_passages_terms"
_FULL_TEXT = {
    "sqlite": [
        """CREATE VIRTUAL TABLE agora_passages_fts USING fts5(terms,
            content=agora_passages, content_rowid=number,
            tokenize=ascii, detail=none, columnsize=0)""",
        """CREATE TRIGGER agora_passages_added AFTER INSERT ON agora_passages BEGIN
            INSERT INTO agora_passages_fts (rowid, terms) VALUES (new.number, new.terms); END""",
        """CREATE TRIGGER agora_passages_removed AFTER DELETE ON agora_passages BEGIN
            INSERT INTO agora_passages_fts (agora_passages_fts, rowid, terms)
            VALUES ('delete', old.number, old.terms); END""",
    ],
    # Every search reads the whole pending list, so it is kept short.
    "postgresql": [
        f"""CREATE INDEX {_FULL_TEXT_INDEX} ON agora_passages
            USING gin (to_tsvector('simple', terms)) WITH (gin_pending_list_limit = 256)"""
    ],
    "mysql": [f"CREATE FULLTEXT INDEX {_FULL_TEXT_INDEX} ON agora_passages (terms)"],
}


def upgrade(op: Operations) -> None:
    """It makes only what is missing, since MySQL cannot roll back an attempt that was cut off."""
    connection = op.get_bind()
    metadata.create_all(connection)
    inspector = sa.inspect(connection)
    present = {index["name"] for name in metadata.tables for index in inspector.get_indexes(name)}
    for table in metadata.tables.values():
        for index in table.indexes:
            if index.name not in present:
                index.create(connection)
    if _FULL_TEXT_INDEX not in present:
        for statement in _FULL_TEXT[connection.dialect.name.replace("mariadb", "mysql")]:
            connection.exec_driver_sql(statement)


def _table(name: str, *items: Any, **options: Any) -> None:
    sa.Table(name, metadata, *items, mysql_charset="utf8mb4", mariadb_charset="utf8mb4", **options)


def _index(name: str, *columns: str, unique: bool = False, where: str | None = None) -> sa.Index:
    condition = None if where is None else sa.text(where)
    return sa.Index(
        name, *columns, unique=unique, sqlite_where=condition, postgresql_where=condition
    )


_table(
    "agora_approvals",
    sa.Column("id", Id, primary_key=True),
    sa.Column("tenant", Name, nullable=False),
    sa.Column("owner", Name, nullable=False),
    sa.Column("created_at", Timestamp, nullable=False),
    sa.Column("run_id", Id, nullable=False),
    sa.Column("thread_id", Id, nullable=False),
    sa.Column("call_id", Name, nullable=False),
    sa.Column("tool", Name, nullable=False),
    sa.Column("fingerprint", Id, nullable=False),
    sa.Column("arguments", JsonText, nullable=False),
    sa.Column("approver", JsonText, nullable=False),
    sa.Column("mode", Id, nullable=False),
    sa.Column("expires_at", Timestamp, nullable=False),
    sa.Column("status", Id, nullable=False),
    sa.Column("details", JsonText, nullable=False),
    sa.Column("decided_by", Name),
    sa.Column("decided_via", Name),
    sa.Column("decided_at", Timestamp),
    sa.Column("reason", LongText),
    sa.Column("result", JsonText),
    sa.Column("attempts", sa.Integer, nullable=False),
    sa.Column("due_at", Timestamp),
    sa.Column("settled_at", Timestamp),
    _index("agora_approvals_by_owner", "owner", "id"),
    _index("agora_approvals_by_owner_status", "owner", "status", "id"),
    _index("agora_approvals_by_status", "status", "id"),
    _index("agora_approvals_by_tenant", "tenant", "id"),
    _index("agora_approvals_by_tenant_owner", "tenant", "owner", "id"),
    _index("agora_approvals_by_tenant_owner_status", "tenant", "owner", "status", "id"),
    _index("agora_approvals_due", "due_at", where="due_at IS NOT NULL"),
    _index("agora_approvals_inbox", "tenant", "status", "id"),
    _index("agora_approvals_run", "run_id"),
    _index("agora_approvals_thread", "thread_id"),
)
_table(
    "agora_attachment_uses",
    sa.Column("thread_id", Id, primary_key=True),
    sa.Column("attachment_id", Id, primary_key=True),
    _index("agora_attachment_uses_attachment", "attachment_id"),
)
_table(
    "agora_attachments",
    sa.Column("id", Id, primary_key=True),
    sa.Column("tenant", Name, nullable=False),
    sa.Column("owner", Name, nullable=False),
    sa.Column("created_at", Timestamp, nullable=False),
    sa.Column("name", LongText, nullable=False),
    sa.Column("media_type", Name, nullable=False),
    sa.Column("size", sa.BigInteger, nullable=False),
    sa.Column("view", JsonText, nullable=False),
    sa.Column("stored", sa.Boolean, nullable=False),
    sa.Column("expires_at", Timestamp),
    _index("agora_attachments_expiry", "expires_at", where="expires_at IS NOT NULL"),
    _index("agora_attachments_owner", "tenant", "owner", "id"),
)
_table(
    "agora_audit",
    sa.Column("id", Id, primary_key=True),
    sa.Column("of_tenant", Name),
    sa.Column("event", Name, nullable=False),
    sa.Column("topic", Name, nullable=False),
    sa.Column("subject", Name, nullable=False),
    sa.Column("tool", Name),
    sa.Column("facts", JsonText, nullable=False),
    sa.Column("created_at", Timestamp, nullable=False),
    _index("agora_audit_by_tenant_subject", "of_tenant", "subject", "id"),
    _index("agora_audit_subject", "subject"),
    _index("agora_audit_tenant", "of_tenant", "id"),
    _index("agora_audit_tenant_topic", "of_tenant", "topic", "id"),
    _index("agora_audit_topic", "topic", "id"),
)
_table(
    "agora_audit_parts",
    sa.Column("entry_id", Id, primary_key=True),
    sa.Column("part", Id, primary_key=True),
    sa.Column("tenant", Name, nullable=False),
    sa.Column("owner", Name, nullable=False),
    sa.Column("value", JsonText),
    sa.Column("of_tenant", Name),
    sa.Column("topic", Name),
    _index(
        "agora_audit_parts_by_tenant_topic",
        "owner",
        "of_tenant",
        "topic",
        "entry_id",
        where="topic IS NOT NULL",
    ),
    _index("agora_audit_parts_by_topic", "owner", "topic", "entry_id", where="topic IS NOT NULL"),
    _index("agora_audit_parts_owner", "tenant", "owner"),
)
_table(
    "agora_blobs",
    sa.Column("key", Name, primary_key=True),
    sa.Column("position", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("data", _BYTES, nullable=False),
)
_table(
    "agora_budgets",
    sa.Column("kind", Id, primary_key=True),
    sa.Column("tenant", Name, primary_key=True),
    sa.Column("owner", Name, primary_key=True),
    sa.Column("day", sa.Integer, nullable=False),
    sa.Column("day_tokens", sa.BigInteger, nullable=False),
    sa.Column("day_cost", sa.BigInteger, nullable=False),
    sa.Column("month", sa.Integer, nullable=False),
    sa.Column("month_tokens", sa.BigInteger, nullable=False),
    sa.Column("month_cost", sa.BigInteger, nullable=False),
    sa.Column("held_tokens", sa.BigInteger, nullable=False),
    sa.Column("held_cost", sa.BigInteger, nullable=False),
    sa.Column("limits", JsonText),
    sa.Column("sends", JsonText),
    _index("agora_budgets_by_owner", "kind", "owner"),
)
_table(
    "agora_calls",
    sa.Column("id", Id, primary_key=True),
    sa.Column("tenant", Name, nullable=False),
    sa.Column("owner", Name, nullable=False),
    sa.Column("created_at", Timestamp, nullable=False),
    sa.Column("run_id", Id, nullable=False),
    sa.Column("thread_id", Id, nullable=False),
    sa.Column("step", sa.Integer, nullable=False),
    sa.Column("position", sa.Integer, nullable=False),
    sa.Column("call_id", Name, nullable=False),
    sa.Column("tool", Name, nullable=False),
    sa.Column("arguments", JsonText),
    sa.Column("status", Id, nullable=False),
    sa.Column("result", LongText),
    sa.Column("state", JsonText, nullable=False),
    sa.Column("wake_at", Timestamp),
    sa.Column("started_at", Timestamp),
    sa.Column("ended_at", Timestamp),
    sa.Column("uncounted", sa.Boolean, server_default=sa.true()),
    _index("agora_calls_by_status", "status", "id", where="uncounted IS NULL"),
    _index("agora_calls_by_tenant", "tenant", "id", where="uncounted IS NULL"),
    _index("agora_calls_by_tenant_status", "tenant", "status", "id", where="uncounted IS NULL"),
    _index("agora_calls_by_tenant_tool", "tenant", "tool", "id", where="uncounted IS NULL"),
    _index(
        "agora_calls_by_tenant_tool_status",
        "tenant",
        "tool",
        "status",
        "id",
        where="uncounted IS NULL",
    ),
    _index("agora_calls_by_tool", "tool", "id", where="uncounted IS NULL"),
    _index("agora_calls_by_tool_status", "tool", "status", "id", where="uncounted IS NULL"),
    _index("agora_calls_run", "run_id", "step"),
    _index("agora_calls_uncounted", "uncounted", "id", where="uncounted IS NOT NULL"),
    _index("agora_calls_wake", "wake_at", where="wake_at IS NOT NULL"),
)
_table(
    "agora_corpora",
    sa.Column("tenant", Name, primary_key=True),
    sa.Column("passages", sa.BigInteger, nullable=False),
    sa.Column("words", sa.BigInteger, nullable=False),
)
_table(
    "agora_counters",
    sa.Column("name", Id, primary_key=True),
    sa.Column("value", sa.BigInteger, nullable=False),
)
_table(
    "agora_document_tags",
    sa.Column("document", Id, primary_key=True),
    sa.Column("tag", Id, primary_key=True),
    sa.Column("tenant", Name, nullable=False),
)
_table(
    "agora_documents",
    sa.Column("key", Id, primary_key=True),
    sa.Column("tenant", Name, nullable=False),
    sa.Column("id", LongText, nullable=False),
    sa.Column("title", LongText),
    sa.Column("url", LongText),
    sa.Column("metadata", JsonText, nullable=False),
    sa.Column("content", Id, nullable=False),
    sa.Column("recipe", Id, nullable=False),
    sa.Column("version", sa.BigInteger, nullable=False),
    _index("agora_documents_tenant", "tenant"),
)
_table(
    "agora_events",
    sa.Column("id", Serial, primary_key=True, autoincrement=False),
    sa.Column("thread_id", Id, nullable=False),
    sa.Column("body", LongText, nullable=False),
    sa.Column("created_at", Timestamp, nullable=False),
    _index("agora_events_thread", "thread_id", "id"),
)
_table(
    "agora_holds",
    sa.Column("id", Id, primary_key=True),
    sa.Column("hold", JsonText, nullable=False),
    sa.Column("expires_at", Timestamp, nullable=False),
)
_table(
    "agora_ingests",
    sa.Column("id", Id, primary_key=True),
    sa.Column("position", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("key", Id, nullable=False),
    sa.Column("tenant", Name, nullable=False),
    sa.Column("document", JsonText),
    sa.Column("attempts", sa.Integer),
    sa.Column("due_at", Timestamp),
    sa.Column("lease_until", Timestamp),
    sa.Column("error", LongText),
    sa.Column("passages", JsonText, nullable=False),
    _index("agora_ingests_due", "due_at", where="due_at IS NOT NULL"),
    _index("agora_ingests_key", "key"),
)
_table(
    "agora_ledger",
    sa.Column("id", Id, primary_key=True),
    sa.Column("tenant", Name, nullable=False),
    sa.Column("owner", Name, nullable=False),
    sa.Column("created_at", Timestamp, nullable=False),
    sa.Column("run_id", Id),
    sa.Column("model", Name, nullable=False),
    sa.Column("purpose", Id, nullable=False),
    sa.Column("outcome", Id, nullable=False),
    sa.Column("input_tokens", sa.BigInteger, nullable=False),
    sa.Column("output_tokens", sa.BigInteger, nullable=False),
    sa.Column("cache_read_tokens", sa.BigInteger, nullable=False),
    sa.Column("cache_write_tokens", sa.BigInteger, nullable=False),
    sa.Column("long_cache_write_tokens", sa.BigInteger),
    sa.Column("cost", sa.BigInteger),
    sa.Column("cost_source", Id),
    sa.Column("started_at", Timestamp),
    sa.Column("corrects", Id),
    sa.Column("uncounted", sa.Boolean, server_default=sa.true()),
    _index("agora_ledger_corrects", "corrects", where="corrects IS NOT NULL"),
    _index("agora_ledger_run", "run_id"),
    _index("agora_ledger_uncounted", "uncounted", "id", where="uncounted IS NOT NULL"),
)
_table(
    "agora_memories",
    sa.Column("id", Id, primary_key=True),
    sa.Column("tenant", Name, nullable=False),
    sa.Column("owner", Name, nullable=False),
    sa.Column("created_at", Timestamp, nullable=False),
    sa.Column("name", Name, nullable=False),
    sa.Column("text", LongText, nullable=False),
    sa.Column("author", Id, nullable=False),
    sa.Column("pinned", sa.Boolean, nullable=False),
    sa.Column("updated_at", Timestamp, nullable=False),
    _index("agora_memories_owner", "tenant", "owner"),
)
_table(
    "agora_messages",
    sa.Column("thread_id", Id, primary_key=True),
    sa.Column("seq", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("id", Id, nullable=False),
    sa.Column("tenant", Name, nullable=False),
    sa.Column("owner", Name, nullable=False),
    sa.Column("run_id", Id),
    sa.Column("role", Id, nullable=False),
    sa.Column("parts", JsonText, nullable=False),
    sa.Column("metadata", JsonText),
    sa.Column("created_at", Timestamp, nullable=False),
)
_table(
    "agora_passages",
    sa.Column("number", Serial, primary_key=True),
    sa.Column("id", Id, nullable=False),
    sa.Column("tenant", Name, nullable=False),
    sa.Column("document", Id, nullable=False),
    sa.Column("words", sa.Integer, nullable=False),
    sa.Column("terms", LongText, nullable=False),
    sa.Column("heading", LongText, nullable=False),
    sa.Column("page", sa.Integer),
    sa.Column("text", LongText, nullable=False),
    _index("agora_passages_document", "document"),
    _index("agora_passages_id", "id", unique=True),
)
_table(
    "agora_pauses",
    sa.Column("id", Id, primary_key=True),
    sa.Column("tenant", Name),
    sa.Column("kind", Id, nullable=False),
    sa.Column("name", Name, nullable=False),
    sa.Column("locked", sa.Boolean, nullable=False),
    sa.Column("reason", LongText, nullable=False),
    sa.Column("created_at", Timestamp, nullable=False),
)
_table(
    "agora_prices",
    sa.Column("model", Name, primary_key=True),
    sa.Column("source", Id, nullable=False),
    sa.Column("rates", JsonText, nullable=False),
    sa.Column("tiers", JsonText, nullable=False),
    sa.Column("updated_at", Timestamp, nullable=False),
)
_table(
    "agora_redactions",
    sa.Column("id", Id, primary_key=True),
    sa.Column("tenant", Name, nullable=False),
    sa.Column("owner", Name, nullable=False),
    sa.Column("created_at", Timestamp, nullable=False),
    sa.Column("thread_id", Id),
    sa.Column("placeholder", Name, nullable=False),
    sa.Column("value", LongText, nullable=False),
    _index("agora_redactions_placeholder", "tenant", "owner", "placeholder"),
    _index("agora_redactions_thread", "thread_id"),
)
_table(
    "agora_rollups",
    sa.Column("kind", Id, primary_key=True),
    sa.Column("within", Name, primary_key=True),
    sa.Column("period", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("name", Name, primary_key=True),
    sa.Column("status", Id, primary_key=True),
    sa.Column("number", sa.BigInteger, nullable=False),
    sa.Column("timed", sa.BigInteger, nullable=False),
    sa.Column("milliseconds", sa.BigInteger, nullable=False),
    sa.Column("input_tokens", sa.BigInteger, nullable=False),
    sa.Column("output_tokens", sa.BigInteger, nullable=False),
    sa.Column("cache_read_tokens", sa.BigInteger, nullable=False),
    sa.Column("cache_write_tokens", sa.BigInteger, nullable=False),
    sa.Column("tokens", sa.BigInteger, nullable=False),
    sa.Column("cost", _WIDE, nullable=False),
    sa.Column("unpriced", sa.BigInteger, nullable=False),
    sqlite_with_rowid=False,
)
_table(
    "agora_runs",
    sa.Column("id", Id, primary_key=True),
    sa.Column("tenant", Name, nullable=False),
    sa.Column("owner", Name, nullable=False),
    sa.Column("created_at", Timestamp, nullable=False),
    sa.Column("thread_id", Id, nullable=False),
    sa.Column("root_thread_id", Id, nullable=False),
    sa.Column("agent", Name, nullable=False),
    sa.Column("input", JsonText, nullable=False),
    sa.Column("number", sa.Integer, nullable=False),
    sa.Column("parent_id", Id),
    sa.Column("persona", Name),
    sa.Column("model", LongText),
    sa.Column("idempotency_key", Id),
    sa.Column("background", sa.Boolean, nullable=False),
    sa.Column("status", Id, nullable=False),
    sa.Column("segment", sa.Integer, nullable=False),
    sa.Column("step", sa.Integer, nullable=False),
    sa.Column("epoch", sa.Integer, nullable=False),
    sa.Column("holder", Id),
    sa.Column("lease_until", Timestamp),
    sa.Column("recoveries", sa.Integer, nullable=False),
    sa.Column("cancel_at", Timestamp),
    sa.Column("hold", JsonText),
    sa.Column("state", JsonText, nullable=False),
    sa.Column("text", LongText, nullable=False),
    sa.Column("error_code", Name),
    sa.Column("error_message", LongText),
    sa.Column("input_tokens", sa.BigInteger, nullable=False),
    sa.Column("output_tokens", sa.BigInteger, nullable=False),
    sa.Column("cache_read_tokens", sa.BigInteger, nullable=False),
    sa.Column("cache_write_tokens", sa.BigInteger, nullable=False),
    sa.Column("cost", sa.BigInteger),
    sa.Column("started_at", Timestamp),
    sa.Column("ended_at", Timestamp),
    sa.Column("uncounted", sa.Boolean, server_default=sa.true()),
    _index("agora_runs_by_agent_status", "agent", "status", "id", where="uncounted IS NULL"),
    _index(
        "agora_runs_by_owner_agent_status",
        "owner",
        "agent",
        "status",
        "id",
        where="uncounted IS NULL",
    ),
    _index("agora_runs_by_owner_status", "owner", "status", "id", where="uncounted IS NULL"),
    _index("agora_runs_by_status", "status", "id", where="uncounted IS NULL"),
    _index(
        "agora_runs_by_tenant_agent_status",
        "tenant",
        "agent",
        "status",
        "id",
        where="uncounted IS NULL",
    ),
    _index(
        "agora_runs_by_tenant_owner_agent_status",
        "tenant",
        "owner",
        "agent",
        "status",
        "id",
        where="uncounted IS NULL",
    ),
    _index(
        "agora_runs_by_tenant_owner_status",
        "tenant",
        "owner",
        "status",
        "id",
        where="uncounted IS NULL",
    ),
    _index("agora_runs_by_tenant_status", "tenant", "status", "id", where="uncounted IS NULL"),
    _index("agora_runs_cancel", "cancel_at", where="cancel_at IS NOT NULL"),
    _index(
        "agora_runs_idempotency",
        "idempotency_key",
        unique=True,
        where="idempotency_key IS NOT NULL",
    ),
    _index("agora_runs_lease", "lease_until", where="lease_until IS NOT NULL"),
    _index("agora_runs_parent", "parent_id", where="parent_id IS NOT NULL"),
    _index("agora_runs_thread", "thread_id", "number"),
    _index("agora_runs_uncounted", "uncounted", "id", where="uncounted IS NOT NULL"),
)
_table(
    "agora_spenders",
    sa.Column("kind", Id, primary_key=True),
    sa.Column("within", Name, primary_key=True),
    sa.Column("name", Name, primary_key=True),
    sa.Column("period", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("number", sa.BigInteger, nullable=False),
    sa.Column("timed", sa.BigInteger, nullable=False),
    sa.Column("milliseconds", sa.BigInteger, nullable=False),
    sa.Column("input_tokens", sa.BigInteger, nullable=False),
    sa.Column("output_tokens", sa.BigInteger, nullable=False),
    sa.Column("cache_read_tokens", sa.BigInteger, nullable=False),
    sa.Column("cache_write_tokens", sa.BigInteger, nullable=False),
    sa.Column("tokens", sa.BigInteger, nullable=False),
    sa.Column("cost", _WIDE, nullable=False),
    sa.Column("unpriced", sa.BigInteger, nullable=False),
    _index("agora_spenders_top", "kind", "period", "cost", "tokens"),
    _index("agora_spenders_top_within", "kind", "within", "period", "cost", "tokens"),
    sqlite_with_rowid=False,
)
_table(
    "agora_summaries",
    sa.Column("thread_id", Id, primary_key=True),
    sa.Column("after_seq", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("tenant", Name, nullable=False),
    sa.Column("owner", Name, nullable=False),
    sa.Column("run_id", Id, nullable=False),
    sa.Column("holder", Id),
    sa.Column("due_at", Timestamp),
    sa.Column("attempts", sa.Integer, nullable=False),
    sa.Column("through", sa.Integer),
    sa.Column("text", LongText),
    sa.Column("carried", JsonText),
    _index("agora_summaries_due", "due_at", where="due_at IS NOT NULL"),
)
_table(
    "agora_terms",
    sa.Column("tenant", Name, primary_key=True),
    sa.Column("term", Id, primary_key=True),
    sa.Column("a", sa.Integer, nullable=False),
    sa.Column("b", sa.Integer, nullable=False),
    sa.Column("c", sa.Integer, nullable=False),
    sa.Column("d", sa.Integer, nullable=False),
    sqlite_with_rowid=False,
)
_table(
    "agora_threads",
    sa.Column("id", Id, primary_key=True),
    sa.Column("tenant", Name, nullable=False),
    sa.Column("owner", Name, nullable=False),
    sa.Column("created_at", Timestamp, nullable=False),
    sa.Column("root_id", Id),
    sa.Column("hidden", sa.Boolean, nullable=False),
    sa.Column("alias", Id),
    sa.Column("title", LongText, nullable=False),
    sa.Column("agent", Name),
    sa.Column("persona", Name),
    sa.Column("model", LongText),
    sa.Column("active_run_id", Id),
    sa.Column("runs", sa.Integer, nullable=False),
    sa.Column("queued", sa.Integer, nullable=False),
    sa.Column("last_seq", sa.Integer, nullable=False),
    sa.Column("history_from", sa.Integer, nullable=False),
    sa.Column("context_tokens", sa.Integer, nullable=False),
    sa.Column("state", JsonText, nullable=False),
    sa.Column("updated_at", Timestamp, nullable=False),
    sa.Column("deleted_at", Timestamp),
    _index("agora_threads_alias", "alias", unique=True, where="alias IS NOT NULL"),
    _index("agora_threads_owner", "tenant", "owner", "updated_at"),
    _index("agora_threads_root", "root_id", where="root_id IS NOT NULL"),
)
