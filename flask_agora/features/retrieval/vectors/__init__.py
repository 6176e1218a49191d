"""Vector stores. They only suggest passages: the database says which exist, and for whom."""

from typing import Any, NamedTuple, Protocol

from flask_agora.features.retrieval.scope import SearchScope

Vectors = Any
"""A NumPy array of float32, each vector of length one."""


class Version(NamedTuple):
    """One version of one document."""

    tenant: str
    document: str
    number: int
    tags: list[str]


class VectorStore(Protocol):
    """A ``space`` is an embedder's: vectors of different spaces are never compared."""

    def put(self, space: str, version: Version, ids: list[str], vectors: Vectors) -> None: ...

    def search(
        self, space: str, scope: SearchScope, vector: Vectors, limit: int
    ) -> dict[str, float]:
        """The ids of the nearest passages in scope, nearest first, with their similarities."""

    def drop(self, tenant: str, document: str, first: int, last: int) -> None:
        """Forget this range of a document's versions, in every space."""

    def erase(self, tenant: str | None) -> None:
        """Forget all of a tenant's vectors; with `None`, everybody's."""
