"""The values behind restorable placeholders."""

from sqlalchemy import Column, Index

from flask_agora.store.tables.base import (
    Id,
    LongText,
    Name,
    record_columns,
    required,
    table,
)

# `thread_id` is NULL from the moment a message is checked until its run starts.
redactions = table(
    "redactions",
    *record_columns(),
    Column("thread_id", Id),
    required("placeholder", Name),
    required("value", LongText),
    Index("agora_redactions_placeholder", "tenant", "owner", "placeholder"),
    Index("agora_redactions_thread", "thread_id"),
)
