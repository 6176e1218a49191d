"""Summaries."""

from sqlalchemy import Column, Integer

from flask_agora.store.tables.base import (
    Id,
    JsonText,
    LongText,
    Timestamp,
    required,
    scope_columns,
    table,
)

# A summary starts after the thread's `history_from`, so the key prevents duplicates. `through` is
# NULL until the summary is written; `due_at` is when the request or the claim lapses.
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
)
