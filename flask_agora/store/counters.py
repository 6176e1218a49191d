"""Rows of ``agora_counters`` as locks."""

import zlib

import sqlalchemy as sa

from flask_agora.store.database import insert_missing
from flask_agora.store.tables.core import counters

_BUCKETS = 1024
_LOCK = counters.update().where(counters.c.name == sa.bindparam("key")).values(value=0)


def lock(connection: sa.Connection, name: str) -> None:
    """Until the transaction ends, any other that asks for this name waits."""
    while not connection.execute(_LOCK, {"key": name}).rowcount:
        connection.execute(insert_missing(connection, counters), {"name": name, "value": 0})


def bucket(kind: str, *key: object) -> str:
    """One of a fixed number of names, so that the table stays small. Keys may share one."""
    return f"{kind} {zlib.crc32(ascii(list(key)).encode()) % _BUCKETS}"
