"""Vectors in the PostgreSQL database itself, with pgvector 0.8 or later.

The table is made at first use, because it needs the extension. It has a schema of its own, where
a host's migrations do not look.
"""

from typing import TYPE_CHECKING, Any

import sqlalchemy as sa

from flask_agora.features.retrieval.scope import SearchScope
from flask_agora.features.retrieval.vectors import Vectors, Version
from flask_agora.values.errors import ConfigurationError

if TYPE_CHECKING:
    from flask_agora.store.database import Store

EXACT = 2000
"""A scope of up to this many passages is compared in full; a larger one uses the HNSW index."""
_MAX_INDEXED_DIMENSIONS = 4000

_SCHEMA = (
    "SELECT pg_advisory_xact_lock(hashtext('agora_vectors'))",
    "CREATE EXTENSION IF NOT EXISTS vector",
    "CREATE SCHEMA IF NOT EXISTS agora_vectors",
    """CREATE TABLE IF NOT EXISTS agora_vectors.vectors (
        id text PRIMARY KEY, space text NOT NULL, tenant text NOT NULL, document text NOT NULL,
        version bigint NOT NULL, tags text[] NOT NULL, vector halfvec NOT NULL)""",
    "CREATE INDEX IF NOT EXISTS by_document ON agora_vectors.vectors (tenant, document)",
    "CREATE INDEX IF NOT EXISTS by_tag ON agora_vectors.vectors USING gin (tags)",
)
_INSERT = sa.text(
    "INSERT INTO agora_vectors.vectors "
    "VALUES (:id, :space, :tenant, :document, :number, :tags, CAST(:vector AS halfvec))"
)
# An iterative scan goes on until enough rows are in scope, so the filter loses no results.
_SCAN_ON = sa.text(
    "SELECT set_config('hnsw.iterative_scan', 'strict_order', true), "
    "set_config('hnsw.ef_search', '100', true)"
)


class PgVectors:
    def __init__(self, store: "Store") -> None:
        self._store = store
        self._known: set[str] = set()

    def put(self, space: str, version: Version, ids: list[str], vectors: Vectors) -> None:
        if not self._exists(f"by_{space}"):
            self._create(space, vectors.shape[1])
        rows = [
            {**version._asdict(), "space": space, "id": id, "vector": _literal(vector)}
            for id, vector in zip(ids, vectors, strict=True)
        ]
        with self._store.write() as connection:
            connection.execute(_INSERT, rows)

    def search(
        self, space: str, scope: SearchScope, vector: Vectors, limit: int
    ) -> dict[str, float]:
        if not self._exists(f"by_{space}"):
            return {}
        values: dict[str, Any] = {"tenants": list(scope.tenants), "vector": _literal(vector)}
        # The space, a digest, is spelled out so that the planner can pick its partial index.
        rows = f"agora_vectors.vectors WHERE space = '{space}' AND tenant = ANY(:tenants)"
        for place, tags in enumerate(scope.tags):
            rows += f" AND tags && CAST(:tags{place} AS text[])"
            values[f"tags{place}"] = tags
        distance = f"CAST(vector AS halfvec({len(vector)})) <=> CAST(:vector AS halfvec)"
        select = f"SELECT id, 1 - ({distance}) FROM {rows} ORDER BY {{}} LIMIT {limit:d}"
        count = f"SELECT count(*) FROM (SELECT 1 FROM {rows} LIMIT {EXACT + 1}) AS few"

        # Use a transaction, since the settings last until it ends.
        with self._store.write() as connection:
            found = []
            if connection.scalar(sa.text(count), values) > EXACT:
                connection.execute(_SCAN_ON)
                found = list(connection.execute(sa.text(select.format(distance)), values))
            if len(found) < limit:
                found = list(connection.execute(sa.text(select.format("2 DESC")), values))
        return {row[0]: row[1] for row in found}

    def drop(self, tenant: str, document: str, first: int, last: int) -> None:
        condition = "tenant = :tenant AND document = :document AND version BETWEEN :first AND :last"
        self._delete(condition, tenant=tenant, document=document, first=first, last=last)

    def erase(self, tenant: str | None) -> None:
        self._delete("true" if tenant is None else "tenant = :tenant", tenant=tenant)

    def _delete(self, condition: str, **values: object) -> None:
        if self._exists("vectors"):
            statement = f"DELETE FROM agora_vectors.vectors WHERE {condition}"
            with self._store.write() as connection:
                connection.execute(sa.text(statement), values)

    def _exists(self, name: str) -> bool:
        if name not in self._known:
            with self._store.read() as connection:
                if connection.scalar(sa.select(sa.func.to_regclass(f"agora_vectors.{name}"))):
                    self._known.add(name)
        return name in self._known

    def _create(self, space: str, dimensions: int) -> None:
        if dimensions > _MAX_INDEXED_DIMENSIONS:
            raise ConfigurationError(
                f"The embedder gives {dimensions} dimensions, and pgvector indexes up to "
                f"{_MAX_INDEXED_DIMENSIONS}. Choose a smaller one, or Qdrant."
            )
        index = (
            f"CREATE INDEX IF NOT EXISTS by_{space} ON agora_vectors.vectors USING hnsw "
            f"((CAST(vector AS halfvec({dimensions}))) halfvec_cosine_ops) WHERE space = '{space}'"
        )
        try:
            with self._store.write() as connection:
                for statement in (*_SCHEMA, index):
                    connection.exec_driver_sql(statement)
        except (sa.exc.NotSupportedError, sa.exc.ProgrammingError) as error:
            raise ConfigurationError(
                f"Vectors cannot be stored: {error.orig}\nInstall pgvector 0.8 or later and run "
                "CREATE EXTENSION vector as a superuser, or set AGORA_RETRIEVAL['qdrant']."
            ) from error


def _literal(vector: Vectors) -> str:
    return "[" + ",".join(f"{number:.5g}" for number in vector.tolist()) + "]"
