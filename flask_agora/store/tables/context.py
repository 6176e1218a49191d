"""Summaries, memories, and the values behind restorable placeholders."""

from sqlalchemy import Boolean, Column, Index, Integer

from flask_agora.store.tables.base import (
    Id,
    JsonText,
    LongText,
    Name,
    Timestamp,
    record_columns,
    required,
    scope_columns,
    sparse_index,
    table,
)

# A stretch starts after the thread's `history_from`, so the key lets it be summarized only once.
# `through` is NULL until it has been; `due_at` is when the sweeper must send its job again.
summaries = table(
    "summaries",
    Column("thread_id", Id, primary_key=True),
    Column("after_seq", Integer, primary_key=True, autoincrement=False),
    *scope_columns(),
    required("run_id", Id),
    Column("holder", Id),
    Column("due_at", Timestamp),
    required("attempts", Integer),
    Column("through", Integer),
    Column("text", LongText),
    Column("carried", JsonText),
    sparse_index("agora_summaries_due", "due_at"),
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
