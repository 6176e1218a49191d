"""The console's totals, and what it adds to other tables to keep those totals and to list rows."""

from itertools import combinations
from typing import Any

import sqlalchemy as sa
from sqlalchemy import BigInteger, Column, Index, Integer

from flask_agora.store.tables.base import Id, Name, required, table
from flask_agora.store.tables.budgets import budgets, ledger
from flask_agora.store.tables.core import calls, runs
from flask_agora.store.tables.governance import approvals, audit, audit_parts


def _measures() -> list[Column[Any]]:
    tokens = "input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "tokens"
    return [
        *(required(name, BigInteger) for name in ("number", "timed", "milliseconds", *tokens)),
        # 64 bits hold only nine million dollars.
        required("cost", sa.Numeric(30, 0).with_variant(BigInteger(), "sqlite")),
        required("unpriced", BigInteger),
    ]


rollups = table(
    "rollups",
    Column("kind", Id, primary_key=True),
    # Not named `tenant` or `owner`: erasure deletes such rows, and totals must outlive it.
    Column("within", Name, primary_key=True),
    Column("period", Integer, primary_key=True, autoincrement=False),
    Column("name", Name, primary_key=True),
    Column("status", Id, primary_key=True),
    *_measures(),
    sqlite_with_rowid=False,
)
"""Totals of models, agents, errors and tools. `totals.Key` explains the key."""

spenders = table(
    "spenders",
    Column("kind", Id, primary_key=True),
    Column("within", Name, primary_key=True),
    Column("name", Name, primary_key=True),
    Column("period", Integer, primary_key=True, autoincrement=False),
    *_measures(),
    Index("agora_spenders_top", "kind", "period", "cost", "tokens"),
    Index("agora_spenders_top_within", "kind", "within", "period", "cost", "tokens"),
    sqlite_with_rowid=False,
)
"""Totals of actors and tenants, which are too many to read, and so are ranked by an index."""


def _index(of: sa.Table, name: str, *columns: str, where: str) -> None:
    condition = sa.text(where)
    indexed = (*(of.c[column] for column in columns), of.primary_key.columns[0])
    Index(f"{of.name}_{name}", *indexed, sqlite_where=condition, postgresql_where=condition)


def _index_for_lists(of: sa.Table, *filters: str, always: tuple[str, ...] = ()) -> None:
    """One for each set of filters. A row enters them once counted, so its turn pays nothing."""
    for size in range(0 if always else 1, len(filters) + 1):
        for chosen in combinations(filters, size):
            columns = *chosen, *always
            _index(of, "_".join(("by", *columns)), *columns, where="uncounted IS NULL")


for _counted in (ledger, runs, calls):
    _index(_counted, "uncounted", "uncounted", where="uncounted IS NOT NULL")

# A counted run has one of three statuses. Asking for each in turn halves the indexes.
_index_for_lists(runs, "tenant", "owner", "agent", always=("status",))
_index_for_lists(calls, "tenant", "tool", "status")

Index("agora_approvals_by_tenant", approvals.c.tenant, approvals.c.id)
Index("agora_approvals_by_status", approvals.c.status, approvals.c.id)
Index("agora_approvals_by_owner", approvals.c.owner, approvals.c.id)
Index("agora_approvals_by_tenant_owner", approvals.c.tenant, approvals.c.owner, approvals.c.id)
Index("agora_approvals_by_owner_status", *approvals.c["owner", "status", "id"])
Index("agora_approvals_by_tenant_owner_status", *approvals.c["tenant", "owner", "status", "id"])
Index("agora_audit_by_tenant_subject", audit.c.of_tenant, audit.c.subject, audit.c.id)
_index(audit_parts, "by_topic", "owner", "topic", where="topic IS NOT NULL")
_index(audit_parts, "by_tenant_topic", "owner", "of_tenant", "topic", where="topic IS NOT NULL")
Index("agora_budgets_by_owner", budgets.c.kind, budgets.c.owner)
