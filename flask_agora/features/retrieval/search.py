"""Search by keyword and by vector, fuse the two rankings, and rerank."""

import dataclasses
import logging
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy as sa

from flask_agora.features.retrieval import corpus, keywords
from flask_agora.features.retrieval.embedders import Meter
from flask_agora.features.retrieval.index import Index
from flask_agora.features.retrieval.passages import Passage
from flask_agora.features.retrieval.scope import SearchScope, public_tenant
from flask_agora.features.retrieval.tables import documents, passages
from flask_agora.features.retrieval.vectors import Vectors
from flask_agora.messages import clean
from flask_agora.values.errors import ConfigurationError, Refusal

log = logging.getLogger(__name__)

DEPTH = 20
"""How many passages each ranking proposes, and how many a reranker reads."""
_FUSION_K = 60
_MAX_QUERY = 4000
_ATTEMPTS = 4

Ranking = dict[str, float]
Found = dict[str, Passage]

_LOAD = sa.select(
    passages.c.id,
    passages.c.text,
    passages.c.heading,
    passages.c.page,
    passages.c.tenant,
    documents.c.id.label("document_id"),
    documents.c.title,
    documents.c.url,
    documents.c.metadata,
).where(documents.c.key == passages.c.document, passages.c.id.in_(sa.bindparam("ids")))


def search(index: Index, scope: SearchScope, query: str, top_k: int, meter: Meter) -> list[Passage]:
    # Keep both ends: the question about a pasted text comes before it or after it.
    if len(query) > _MAX_QUERY:
        query = f"{query[: _MAX_QUERY // 2]} {query[-_MAX_QUERY // 2 :]}"
    query = clean(query).strip()
    if not query or not all(scope.tags):
        return []
    reranker = index.reranker
    found = _find(index, scope, query, max(top_k, DEPTH) if reranker else top_k, meter)
    if reranker and found:
        texts = [f"{passage.heading or ''}\n{passage.text}".strip() for passage in found]
        with _optional("Reranking"):
            scores = zip(found, reranker.scores(query, texts), strict=True)
            found = [dataclasses.replace(passage, score=score) for passage, score in scores]
    return _varied(found, top_k)


@contextmanager
def _optional(stage: str) -> Iterator[None]:
    """Skip an optional stage during an outage. A wrong setting still raises."""
    try:
        yield
    except ConfigurationError:
        raise
    except Refusal as refusal:
        log.warning("%s was refused, so this search goes without it: %s", stage, refusal)
    except Exception:
        log.exception("%s failed, so this search goes without it.", stage)


def _find(index: Index, scope: SearchScope, query: str, count: int, meter: Meter) -> list[Passage]:
    with index.store.read() as connection:
        sizes = keywords.sizes_of(connection, scope)
    if not sizes:
        return []
    words = index.analyzer.of_query(query)
    vector = None
    if index.embedder:
        with _optional("Embedding the query"):
            vector = index.embedder.of_query(query, meter)
    depth = max(count, DEPTH)
    found: Found = {}
    replaced = False
    for attempt in range(_ATTEMPTS):
        nearest = None
        if vector is not None:
            with _optional("Vector search"):
                nearest = _nearest(index, scope, vector, depth * 4**attempt)
        with _without_writers(index, sizes) if replaced else index.store.read() as connection:
            by_keyword = keywords.search(connection, scope, sizes, words, depth)
            ranking = _fuse(by_keyword, nearest) if nearest else by_keyword
            found = _load(connection, scope, ranking)
        # Ids go missing when a document is replaced meanwhile, or its vectors are not yet live.
        if len(found) >= min(count, len(ranking)):
            break
        replaced = replaced or not found.keys() >= by_keyword.keys()
    return _varied(list(found.values()), count)


@contextmanager
def _without_writers(index: Index, sizes: keywords.Sizes) -> Iterator[sa.Connection]:
    """For a search that lost a race with a writer. MySQL's full-text index has no snapshots."""
    with index.store.write() as connection:
        for tenant in sorted(row.tenant for row in sizes):
            corpus.lock(connection, tenant)
        yield connection


def _varied(found: list[Passage], count: int) -> list[Passage]:
    """The best passages, with duplicates of a text only if there is nothing else."""
    found = sorted(found, key=lambda passage: -passage.score)
    firsts = {passage.text: passage for passage in reversed(found)}
    chosen = sorted(found, key=lambda passage: firsts[passage.text] is not passage)[:count]
    return sorted(chosen, key=lambda passage: -passage.score)


def _nearest(index: Index, scope: SearchScope, vector: Vectors, limit: int) -> Ranking:
    assert index.embedder
    assert index.vectors
    nearest = index.vectors.search(index.embedder.space(vector), scope, vector, limit)
    least = index.settings.min_similarity
    return {id: score for id, score in nearest.items() if least is None or score >= least}


def _fuse(*rankings: Ranking) -> Ranking:
    """Reciprocal rank fusion, which needs no common scale."""
    scores: defaultdict[str, float] = defaultdict(float)
    for ranking in rankings:
        for place, id in enumerate(ranking, 1):
            scores[id] += 1 / (_FUSION_K + place)
    return dict(sorted(scores.items(), key=lambda item: -item[1]))


def _load(connection: sa.Connection, scope: SearchScope, ranking: Ranking) -> Found:
    """The scope applies here again, so a vector store's mistake cannot leak a passage."""
    if not ranking:
        return {}
    result = connection.execute(_LOAD.where(*keywords.within(scope)), {"ids": list(ranking)})
    rows = {row.id: row for row in result}
    return {
        id: Passage(
            document_id=row.document_id,
            text=row.text,
            score=score,
            tenant=public_tenant(row.tenant),
            title=row.title,
            heading=row.heading or None,
            page=row.page,
            url=row.url,
            metadata=row.metadata,
        )
        for id, score in ranking.items()
        if (row := rows.get(id))
    }
