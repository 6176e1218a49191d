"""Memories."""

from sqlalchemy import Boolean, Index

from flask_agora.store.tables.base import (
    Id,
    LongText,
    Name,
    Timestamp,
    record_columns,
    required,
    table,
)

# A tenant's memories have the owner "", and everybody's have the tenant "" as well.
memories = table(
    "memories",
    *record_columns(),
    required("name", Name),
    required("text", LongText),
    required("author", Id),
    required("pinned", Boolean),
    required("updated_at", Timestamp),
    Index("agora_memories_owner", "tenant", "owner"),
)
