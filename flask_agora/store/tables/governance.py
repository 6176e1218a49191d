"""Approvals."""

from sqlalchemy import Column, Index, Integer

from flask_agora.store.tables.base import (
    Id,
    JsonText,
    LongText,
    Name,
    Timestamp,
    record_columns,
    required,
    sparse_index,
    table,
)

approvals = table(
    "approvals",
    *record_columns(),
    required("run_id", Id),
    required("thread_id", Id),
    required("call_id", Name),
    required("tool", Name),
    required("fingerprint", Id),
    required("arguments", JsonText),
    required("approver", JsonText),
    required("mode", Id),
    required("expires_at", Timestamp),
    required("status", Id),
    required("details", JsonText),
    Column("decided_by", Name),
    Column("decided_via", Name),
    Column("decided_at", Timestamp),
    Column("reason", LongText),
    Column("result", JsonText),
    required("attempts", Integer),
    Column("due_at", Timestamp),
    Column("settled_at", Timestamp),
    Index("agora_approvals_inbox", "tenant", "status", "id"),
    Index("agora_approvals_run", "run_id"),
    Index("agora_approvals_thread", "thread_id"),
    sparse_index("agora_approvals_due", "due_at"),
)
