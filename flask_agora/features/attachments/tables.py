"""Attachments, the threads that hold them, and their bytes."""

from sqlalchemy import BigInteger, Boolean, Column, Index, Integer, LargeBinary
from sqlalchemy.dialects.mysql import MEDIUMBLOB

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

attachments = table(
    "attachments",
    *record_columns(),
    required("name", LongText),
    required("media_type", Name),
    required("size", BigInteger),
    required("view", JsonText),  # In what form the model can be given it.
    required("stored", Boolean),  # False while its bytes are being written or deleted.
    Column("expires_at", Timestamp),  # None once it is part of a thread.
    Index("agora_attachments_owner", "tenant", "owner", "id"),
    sparse_index("agora_attachments_expiry", "expires_at"),
)

attachment_uses = table(
    "attachment_uses",
    Column("thread_id", Id, primary_key=True),
    Column("attachment_id", Id, primary_key=True),
    Index("agora_attachment_uses_attachment", "attachment_id"),
)

# Files in pieces, each small enough for one MySQL packet.
blobs = table(
    "blobs",
    Column("key", Name, primary_key=True),
    Column("position", Integer, primary_key=True, autoincrement=False),
    required("data", LargeBinary().with_variant(MEDIUMBLOB(), "mysql", "mariadb")),
)
