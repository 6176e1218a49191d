"""The console's totals, and what it adds to other tables to keep those totals and to list rows."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy import BigInteger, Column, Index, Integer

from flask_agora.store.tables.base import Id, Name, required, table
from flask_agora.store.tables.budgets import budgets, ledger
from flask_agora.store.tables.core import calls, runs
from flask_agora.store.tables.governance import approvals, audit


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
    sqlite_with_rowid=False,
)
"""Totals of actors and tenants, which the console ranks."""


def _partial_index(name: str, of: sa.Table, *columns: str, where: str) -> None:
    condition = sa.text(where)
    Index(name, *of.c[*columns, "id"], sqlite_where=condition, postgresql_where=condition)


_UNCOUNTED = "uncounted IS NOT NULL"
_partial_index("agora_ledger_uncounted", ledger, "uncounted", where=_UNCOUNTED)
_partial_index("agora_runs_uncounted", runs, "uncounted", where=_UNCOUNTED)
_partial_index("agora_calls_uncounted", calls, "uncounted", where=_UNCOUNTED)

# Indexes for the lists' common filters. A row enters them once counted, so a turn pays nothing.
_COUNTED = "uncounted IS NULL"
_partial_index("agora_runs_by_tenant", runs, "tenant", where=_COUNTED)
_partial_index("agora_runs_by_status", runs, "status", where=_COUNTED)
_partial_index("agora_runs_by_tenant_status", runs, "tenant", "status", where=_COUNTED)
_partial_index("agora_runs_by_owner_tenant", runs, "owner", "tenant", where=_COUNTED)
_partial_index("agora_calls_by_tenant", calls, "tenant", where=_COUNTED)
_partial_index("agora_calls_by_status", calls, "status", where=_COUNTED)
_partial_index("agora_calls_by_tenant_status", calls, "tenant", "status", where=_COUNTED)
_partial_index("agora_calls_by_tenant_tool", calls, "tenant", "tool", where=_COUNTED)

Index("agora_approvals_by_tenant", approvals.c.tenant, approvals.c.id)
Index("agora_audit_by_tenant_subject", audit.c.of_tenant, audit.c.subject, audit.c.id)
Index("agora_budgets_by_owner", budgets.c.kind, budgets.c.owner)
