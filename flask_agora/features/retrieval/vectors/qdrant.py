"""Vectors in Qdrant.

A server has a collection for each space, with the tenant as an indexed payload. The client's local
mode has no indexes, and tests a filter on every point in Python. So there each tenant has
collections of its own, which a search reads without a filter.
"""

import heapq
import threading
import uuid
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

from flask_agora.features.retrieval.scope import SearchScope, digest
from flask_agora.features.retrieval.vectors import Vectors, Version
from flask_agora.files.extras import require


class QdrantVectors:
    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options = dict(options)
        self._prefix: str = self._options.pop("collection", "agora")
        self._local = bool(options.get("path")) or options.get("location") == ":memory:"
        # The client's local mode is not thread-safe.
        self._lock = threading.Lock() if self._local else nullcontext()
        self._connected: Any = None
        self._known: set[str] = set()
        self._prepared: set[str] = set()
        self._library = require("qdrant_client", "qdrant")
        self._types = self._library.models

    def put(self, space: str, version: Version, ids: list[str], vectors: Vectors) -> None:
        payload = {**version._asdict(), "tenant": digest(version.tenant)}
        points = [
            self._types.PointStruct(id=str(uuid.UUID(id)), vector=vector.tolist(), payload=payload)
            for id, vector in zip(ids, vectors, strict=True)
        ]
        name = self._collection(space, version.tenant)
        with self._client() as client:
            if name not in self._prepared:
                self._prepare(client, name, vectors.shape[1])
            client.upsert(name, points, wait=True)

    def search(
        self, space: str, scope: SearchScope, vector: Vectors, limit: int
    ) -> dict[str, float]:
        conditions = [self._any("tags", tags) for tags in scope.tags]
        if self._local:
            # Validation would make these float64, and NumPy would copy every vector to match.
            target = self._types.NearestQuery.model_construct(nearest=list(vector))
        else:
            target = vector.tolist()
            conditions.append(self._owned_by(scope.tenants))
        query = {
            "query": target,
            "query_filter": self._types.Filter(must=conditions) if conditions else None,
            "limit": limit,
            "with_payload": False,
        }
        found = []
        with self._client() as client:
            for name in {self._collection(space, tenant) for tenant in scope.tenants}:
                if self._exists(client, name):
                    found += client.query_points(name, **query).points
        nearest = heapq.nlargest(limit, found, key=lambda point: point.score)
        return {uuid.UUID(point.id).hex: point.score for point in nearest}

    def drop(self, tenant: str, document: str, first: int, last: int) -> None:
        versions = self._types.Range(gte=first, lte=last)
        numbered = self._types.FieldCondition(key="number", range=versions)
        self._delete(tenant, self._any("document", [document]), numbered)

    def erase(self, tenant: str | None) -> None:
        self._delete(tenant)

    def _delete(self, tenant: str | None, *conditions: Any) -> None:
        owned = [] if tenant is None else [self._owned_by([tenant])]
        chosen = self._types.Filter(must=[*owned, *conditions])
        ending = "" if tenant is None else self._ending(tenant)
        with self._client() as client:
            for name in [each.name for each in client.get_collections().collections]:
                if name.rpartition("-")[0] == self._prefix and name.endswith(ending):
                    client.delete(name, chosen, wait=True)

    def _collection(self, space: str, tenant: str) -> str:
        return f"{self._prefix}-{space}{self._ending(tenant)}"

    def _ending(self, tenant: str) -> str:
        return f"_{digest(tenant)}" if self._local else ""

    def _owned_by(self, tenants: Iterable[str]) -> Any:
        return self._any("tenant", [digest(tenant) for tenant in tenants])

    def _any(self, key: str, values: list[str]) -> Any:
        return self._types.FieldCondition(key=key, match=self._types.MatchAny(any=values))

    def _exists(self, client: Any, name: str) -> bool:
        if name not in self._known and client.collection_exists(name):
            self._known.add(name)
        return name in self._known

    def _prepare(self, client: Any, name: str, dimensions: int) -> None:
        if not self._exists(client, name):
            # The vectors have length one, so their dot product is their cosine, and is cheaper.
            shape = self._types.VectorParams(size=dimensions, distance="Dot")
            try:
                client.create_collection(name, shape)
            except Exception:
                # If the collection exists, another process created it first.
                if not client.collection_exists(name):
                    raise
        if not self._local:
            # The process that made the collection may have died before it made these.
            indexed = client.get_collection(name).payload_schema
            tenants = self._types.KeywordIndexParams(type="keyword", is_tenant=True)
            keywords = {"tenant": tenants, "document": "keyword", "tags": "keyword"}
            for field, schema in {**keywords, "number": "integer"}.items():
                if field not in indexed:
                    client.create_payload_index(name, field, schema)
        self._prepared.add(name)

    @contextmanager
    def _client(self) -> Iterator[Any]:
        with self._lock:
            if self._connected is None:
                self._connected = self._library.QdrantClient(**self._options)
                # Left to its own destructor, a local client prints an error as Python exits.
                weakref.finalize(self, self._connected.close)
            yield self._connected
