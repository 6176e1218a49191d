"""Drops the indexes of rare console filters and the weekly totals. Two plainer indexes are new."""

import sqlalchemy as sa
from alembic.operations import Operations

revision = "0005"
down_revision = "0004"

_ADDED_TO_RUNS = {
    "agora_runs_by_tenant": ["tenant", "id"],
    "agora_runs_by_owner_tenant": ["owner", "tenant", "id"],
}
_DROPPED = {
    "agora_approvals": ["by_owner", "by_owner_status", "by_tenant_owner"],
    "agora_audit": ["topic", "tenant_topic"],
    "agora_audit_parts": ["by_topic", "by_tenant_topic"],
    "agora_calls": ["by_tool", "by_tool_status", "by_tenant_tool_status"],
    "agora_runs": [
        "by_agent_status",
        "by_owner_status",
        "by_owner_agent_status",
        "by_tenant_agent_status",
        "by_tenant_owner_status",
        "by_tenant_owner_agent_status",
    ],
    "agora_spenders": ["top", "top_within"],
}


def upgrade(op: Operations) -> None:
    """It does only what is left, since MySQL cannot roll back an attempt that was cut off."""
    inspector = sa.inspect(op.get_bind())
    present = {index["name"] for table in _DROPPED for index in inspector.get_indexes(table)}
    for table, suffixes in _DROPPED.items():
        for suffix in suffixes:
            if (name := f"{table}_{suffix}") in present:
                op.drop_index(name, table)
    # Only a week has seven digits. Its spend is also in the totals of its days.
    op.execute("DELETE FROM agora_spenders WHERE period BETWEEN 1000000 AND 9999999")
    counted = sa.text("uncounted IS NULL")
    for name, columns in _ADDED_TO_RUNS.items():
        if name not in present:
            op.create_index(
                name, "agora_runs", columns, sqlite_where=counted, postgresql_where=counted
            )
