"""Vectors in a file beside the SQLite database, compared by sqlite-vec.

The file is opened with APSW, since many builds of Python's own sqlite3 cannot load extensions.
"""

import itertools
import json
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from flask_agora.features.retrieval.scope import SearchScope
from flask_agora.features.retrieval.vectors import Vectors, Version
from flask_agora.files.extras import require

SHORTLIST = 500
"""A scan of one bit a dimension picks this many, and only those are compared in full."""

_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA secure_delete = ON;
PRAGMA mmap_size = 1073741824;
CREATE TABLE IF NOT EXISTS vectors (
    number INTEGER PRIMARY KEY, space TEXT, tenant TEXT, document TEXT, version INTEGER,
    id TEXT, signs BLOB, vector BLOB);
CREATE INDEX IF NOT EXISTS by_document ON vectors (tenant, document, version);
CREATE INDEX IF NOT EXISTS by_scope ON vectors (space, tenant, document, signs);
CREATE TABLE IF NOT EXISTS tags (
    tenant TEXT, tag TEXT, document TEXT, version INTEGER,
    PRIMARY KEY (tenant, document, version, tag)) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS by_tag ON tags (tag);
"""
_SEARCH = """
SELECT id, 1 - vec_distance_cosine(vector, ?) AS similarity FROM vectors WHERE number IN (
    SELECT number FROM vectors INDEXED BY by_scope
    WHERE space = ? AND tenant IN (SELECT value FROM json_each(?)) {tagged}
    ORDER BY vec_distance_hamming(vec_bit(signs), vec_bit(?)) LIMIT ?)
ORDER BY similarity DESC LIMIT ?
"""
_TAGGED = """
AND document IN (SELECT document FROM tags WHERE tag IN (SELECT value FROM json_each(?)))
"""


class SqliteVectors:
    def __init__(self, path: str) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._connection: Any = None

    def put(self, space: str, version: Version, ids: list[str], vectors: Vectors) -> None:
        owner = (version.tenant, version.document, version.number)
        with self._connect() as connection, connection:
            connection.executemany(
                "INSERT INTO vectors VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)",
                [
                    (space, *owner, id, _signs(vector), vector.tobytes())
                    for id, vector in zip(ids, vectors, strict=True)
                ],
            )
            connection.executemany(
                "INSERT OR IGNORE INTO tags (tenant, document, version, tag) VALUES (?, ?, ?, ?)",
                [(*owner, tag) for tag in version.tags],
            )

    def search(
        self, space: str, scope: SearchScope, vector: Vectors, limit: int
    ) -> dict[str, float]:
        statement = _SEARCH.format(tagged=_TAGGED * len(scope.tags))
        lists = [json.dumps(values) for values in (scope.tenants, *scope.tags)]
        values = (vector.tobytes(), space, *lists, _signs(vector), max(SHORTLIST, limit), limit)
        with self._connect() as connection:
            return dict(connection.execute(statement, values).fetchall())

    def drop(self, tenant: str, document: str, first: int, last: int) -> None:
        self._delete(
            "tenant = ? AND document = ? AND version BETWEEN ? AND ?", tenant, document, first, last
        )

    def erase(self, tenant: str | None) -> None:
        self._delete("tenant = coalesce(?, tenant)", tenant)

    def _delete(self, condition: str, *values: object) -> None:
        with self._connect() as connection, connection:
            for table in ("vectors", "tags"):
                connection.execute(f"DELETE FROM {table} WHERE {condition}", values)

    @contextmanager
    def _connect(self) -> Iterator[Any]:
        with self._lock:
            if self._connection is None:
                self._connection = _open(self._path)
            yield self._connection


def _open(path: str) -> Any:
    apsw = require("apsw", "rag")
    connection = apsw.Connection(path)
    connection.enable_load_extension(True)
    connection.load_extension(require("sqlite_vec", "rag").loadable_path())
    # When two processes turn a new file to WAL, SQLite refuses one without asking a busy handler.
    for attempts in itertools.count():
        try:
            connection.execute(_SCHEMA).fetchall()
            break
        except apsw.BusyError:
            if not _wait(attempts):
                raise
    connection.set_busy_handler(_wait)
    return connection


def _wait(attempts: int) -> bool:
    time.sleep(0.01)  # SQLite's own wait would block every greenlet.
    return attempts < 3000


def _signs(vector: Vectors) -> bytes:
    return bytes(require("numpy", "rag").packbits(vector > 0))
