"""The console's totals, and what it adds to other tables to keep those totals and to list rows."""

import sqlalchemy as sa
from sqlalchemy import BigInteger, Boolean, Column, Index, Integer

from flask_agora.store.tables.base import Id, Name, required, table
from flask_agora.store.tables.core import calls, runs
from flask_agora.store.tables.governance import approvals, audit, audit_parts
from flask_agora.store.tables.money import budgets, ledger

rollups = table(
    "rollups",
    Column("kind", Id, primary_key=True),
    # Not named `tenant` or `owner`: erasure deletes such rows, and totals must outlive it.
    Column("within", Name, primary_key=True),
    Column("period", Integer, primary_key=True, autoincrement=False),
    Column("name", Name, primary_key=True),
    Column("status", Id, primary_key=True),
    required("number", BigInteger),
    required("timed", BigInteger),
    required("milliseconds", BigInteger),
    required("input_tokens", BigInteger),
    required("output_tokens", BigInteger),
    required("cache_read_tokens", BigInteger),
    required("cache_write_tokens", BigInteger),
    required("tokens", BigInteger),
    # 64 bits hold only nine million dollars.
    required("cost", sa.Numeric(30, 0).with_variant(BigInteger(), "sqlite")),
    required("unpriced", BigInteger),
    Index("agora_rollups_top", "kind", "period", "cost", "tokens"),
    Index("agora_rollups_top_within", "kind", "within", "period", "cost", "tokens"),
    sqlite_with_rowid=False,
)
"""`flask_agora.features.rollups` explains the key."""


def _index(of: sa.Table, name: str, *columns: str, where: str) -> None:
    condition = sa.text(where)
    indexed = (*(of.c[column] for column in columns), of.primary_key.columns[0])
    Index(f"{of.name}_{name}", *indexed, sqlite_where=condition, postgresql_where=condition)


def _index_for_lists(of: sa.Table, *filters: str) -> None:
    """A row enters these when it has been counted, so the turn that writes it pays nothing."""
    _index(of, "by_tenant", "tenant", where="uncounted IS NULL")
    for column in filters:
        _index(of, f"by_{column}", column, where="uncounted IS NULL")
        _index(of, f"by_tenant_{column}", "tenant", column, where="uncounted IS NULL")


for _counted in (ledger, runs, calls):
    _counted.append_column(Column("uncounted", Boolean, server_default=sa.true()))
    _index(_counted, "uncounted", "uncounted", where="uncounted IS NOT NULL")

_index_for_lists(runs, "owner", "status", "agent")
_index_for_lists(calls, "status", "tool")

Index("agora_approvals_by_tenant", approvals.c.tenant, approvals.c.id)
Index("agora_approvals_by_status", approvals.c.status, approvals.c.id)
Index("agora_approvals_by_owner", approvals.c.owner, approvals.c.id)
Index("agora_approvals_by_tenant_owner", approvals.c.tenant, approvals.c.owner, approvals.c.id)
Index("agora_audit_by_tenant_subject", audit.c.of_tenant, audit.c.subject, audit.c.id)
_index(audit_parts, "by_topic", "owner", "topic", where="topic IS NOT NULL")
_index(audit_parts, "by_tenant_topic", "owner", "of_tenant", "topic", where="topic IS NOT NULL")
Index("agora_budgets_by_owner", budgets.c.kind, budgets.c.owner)
