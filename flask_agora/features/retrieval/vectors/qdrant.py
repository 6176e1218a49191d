"""Vectors in Qdrant: a collection for each space, with the tenant as an indexed payload."""

import threading
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

from flask_agora.features.retrieval.extras import require
from flask_agora.features.retrieval.scope import Scope, digest
from flask_agora.features.retrieval.vectors import Vectors, Version

_BATCH = 256


class QdrantVectors:
    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options = dict(options)
        self._prefix = self._options.pop("collection", "agora") + "-"
        self._local = "path" in options or options.get("location") == ":memory:"
        # The client's local mode is not thread-safe.
        self._lock = threading.Lock() if self._local else nullcontext()
        self._connected: Any = None
        self._known: set[str] = set()
        self._library = require("qdrant_client", "qdrant")
        self._types = self._library.models

    def put(self, space: str, version: Version, ids: list[str], vectors: Vectors) -> None:
        payload = {**version._asdict(), "tenant": digest(version.tenant)}
        points = [
            self._types.PointStruct(id=str(uuid.UUID(id)), vector=vector.tolist(), payload=payload)
            for id, vector in zip(ids, vectors, strict=True)
        ]
        name = self._prefix + space
        with self._client() as client:
            if not self._exists(client, name):
                self._create(client, name, vectors.shape[1])
            for start in range(0, len(points), _BATCH):
                client.upsert(name, points[start : start + _BATCH], wait=True)

    def search(self, space: str, scope: Scope, vector: Vectors, limit: int) -> dict[str, float]:
        conditions = [
            self._any("tenant", [digest(tenant) for tenant in scope.tenants]),
            *(self._any("tags", tags) for tags in scope.tags),
        ]
        name = self._prefix + space
        with self._client() as client:
            if not self._exists(client, name):
                return {}
            found = client.query_points(
                name,
                query=vector.tolist(),
                query_filter=self._types.Filter(must=conditions),
                limit=limit,
                with_payload=False,
            )
        return {uuid.UUID(point.id).hex: point.score for point in found.points}

    def drop(self, tenant: str, document: str, first: int, last: int) -> None:
        versions = self._types.Range(gte=first, lte=last)
        numbered = self._types.FieldCondition(key="number", range=versions)
        self._delete(tenant, self._any("document", [document]), numbered)

    def erase(self, tenant: str | None) -> None:
        self._delete(tenant)

    def _delete(self, tenant: str | None, *conditions: Any) -> None:
        owned = [] if tenant is None else [self._any("tenant", [digest(tenant)])]
        chosen = self._types.Filter(must=[*owned, *conditions])
        with self._client() as client:
            for collection in client.get_collections().collections:
                if collection.name.rpartition("-")[0] + "-" == self._prefix:
                    client.delete(collection.name, chosen, wait=True)

    def _any(self, key: str, values: list[str]) -> Any:
        return self._types.FieldCondition(key=key, match=self._types.MatchAny(any=values))

    def _exists(self, client: Any, name: str) -> bool:
        if name not in self._known and client.collection_exists(name):
            self._known.add(name)
        return name in self._known

    def _create(self, client: Any, name: str, dimensions: int) -> None:
        types = self._types
        try:
            client.create_collection(name, types.VectorParams(size=dimensions, distance="Cosine"))
        except Exception:
            if not client.collection_exists(name):  # Otherwise another process was first.
                raise
        if not self._local:
            tenants = types.KeywordIndexParams(type="keyword", is_tenant=True)
            fields = {"tenant": tenants, "document": "keyword", "tags": "keyword"}
            for field, schema in {**fields, "number": "integer"}.items():
                client.create_payload_index(name, field, schema)

    @contextmanager
    def _client(self) -> Iterator[Any]:
        with self._lock:
            if self._connected is None:
                self._connected = self._library.QdrantClient(**self._options)
            yield self._connected
