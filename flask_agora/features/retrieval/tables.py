"""Documents, their passages and their full-text index."""

from sqlalchemy import BigInteger, Boolean, Column, Index, Integer

from flask_agora.store.tables.base import (
    NOT_EXPORTED,
    UNDECLARED,
    Id,
    JsonText,
    LongText,
    Name,
    Serial,
    Timestamp,
    required,
    table,
)

# Each tenant's totals. Its writers also take turns by locking this row.
corpora = table(
    "corpora",
    Column("tenant", Name, primary_key=True),
    required("passages", BigInteger),
    required("words", BigInteger),
    info=NOT_EXPORTED,
)

documents = table(
    "documents",
    Column("key", Id, primary_key=True),  # A digest of the tenant and the id.
    required("tenant", Name),
    required("id", LongText),
    Column("title", LongText),
    Column("url", LongText),
    required("metadata", JsonText),
    required("content", Id),  # A digest of all that was given.
    required("recipe", Id),  # A digest of the settings with which it was indexed.
    required("version", BigInteger),  # When it was added, in microseconds.
    Index("agora_documents_tenant", "tenant"),
)

document_tags = table(
    "document_tags",
    Column("document", Id, primary_key=True),
    Column("tag", Id, primary_key=True),
    required("tenant", Name),
    info=NOT_EXPORTED,
)

passages = table(
    "passages",
    Column("number", Serial, primary_key=True),
    required("id", Id),
    required("tenant", Name),
    required("document", Id),
    required("words", Integer),
    required("terms", LongText),
    required("heading", LongText),
    Column("page", Integer),
    required("text", LongText),
    Index("agora_passages_id", "id", unique=True),
    Index("agora_passages_document", "document"),
)

# How many passages hold a term, in each tier of the index.
terms = table(
    "terms",
    Column("tenant", Name, primary_key=True),
    Column("term", Id, primary_key=True),
    *(required(tier, Integer) for tier in "abcd"),
    sqlite_with_rowid=False,
    info=NOT_EXPORTED,
)

# Documents that wait for a job, in pieces that each fit a MySQL packet. The first holds the state.
ingests = table(
    "ingests",
    Column("id", Id, primary_key=True),
    Column("position", Integer, primary_key=True, autoincrement=False),
    required("key", Id),
    required("tenant", Name),
    Column("document", JsonText),
    Column("attempts", Integer),
    Column("lease_until", Timestamp),
    Column("error", LongText),
    required("passages", JsonText),
    Column("failed", Boolean),  # No attempt is left.
    Index("agora_ingests_key", "key"),
)

# The full-text index differs by database, so only the migration has it. These are FTS5's tables.
UNDECLARED.update(f"agora_passages_fts{suffix}" for suffix in ("", "_data", "_idx", "_config"))
