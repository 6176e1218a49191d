"""Indexes deleted threads, and notes from when the days count for those deleted so far."""

import time

import sqlalchemy as sa
from alembic.operations import Operations

revision = "0003"
down_revision = "0002"

_INDEX = "agora_threads_deleted"
_COUNTER = "deletions_count_from"


def upgrade(op: Operations) -> None:
    """It makes only what is missing, since MySQL cannot roll back an attempt that was cut off."""
    connection, deleted = op.get_bind(), sa.text("deleted_at IS NOT NULL")
    if not sa.inspect(connection).has_index("agora_threads", _INDEX):
        op.create_index(
            _INDEX, "agora_threads", ["deleted_at"], sqlite_where=deleted, postgresql_where=deleted
        )
    any_deleted = sa.select(1).select_from(sa.table("agora_threads")).where(deleted).limit(1)
    counters = sa.table("agora_counters", sa.column("name"), sa.column("value", sa.BigInteger))
    noted = counters.select().where(counters.c.name == _COUNTER)
    if connection.scalar(any_deleted) and not connection.scalar(noted):
        connection.execute(counters.insert().values(name=_COUNTER, value=int(time.time())))
