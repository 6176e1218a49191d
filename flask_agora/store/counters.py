"""Rows of ``agora_counters`` as locks."""

import zlib

import sqlalchemy as sa

from flask_agora.store.database import insert_missing
from flask_agora.store.tables.core import counters

_BUCKETS = 1024
_LOCK = counters.update().where(counters.c.name == sa.bindparam("key")).values(value=0)


def lock(connection: sa.Connection, name: str) -> None:
    """Take a named lock until the transaction ends."""
    while not connection.execute(_LOCK, {"key": name}).rowcount:
        connection.execute(insert_missing(connection, counters), {"name": name, "value": 0})


def bucket(kind: str, *key: object) -> str:
    """Hash a key to one of a fixed number of lock names, so that the table stays small."""
    return f"{kind} {zlib.crc32(ascii(list(key)).encode()) % _BUCKETS}"
