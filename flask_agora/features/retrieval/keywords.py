"""Keyword search on the database's own full-text index, ranked by BM25.

The index holds terms, not words. A term is a hash of the tenant and a stemmed word, so a search
reads its own tenant's entries alone, no text reaches a query parser, and every database agrees.

A word that a passage repeats is indexed again in higher tiers. A word that is too common to
follow everywhere is followed in such a tier, which bounds the work whatever the corpus holds.
"""

import base64
import functools
import hashlib
import heapq
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from flask_agora.features.retrieval.scope import SearchScope
from flask_agora.features.retrieval.tables import corpora, document_tags, passages, terms

TIERS = {"a": 1, "b": 2, "c": 4, "d": 8}
"""The letter that marks each tier, and how often a passage must hold a word to be in it."""
_TIER_FREQUENCY = (0, 1, 2.3, 5, 10)

CANDIDATES = 1500
"""How many passages one look-up may bring back to be ranked."""
_MAX_WORDS = 24
_K1, _B = 1.2, 0.75

_MATCH = {
    "sqlite": "agora_passages.number IN "
    "(SELECT rowid FROM agora_passages_fts WHERE agora_passages_fts MATCH :query)",
    "postgresql": "to_tsvector('simple', agora_passages.terms) @@ CAST(:query AS tsquery)",
    "mysql": "MATCH (agora_passages.terms) AGAINST (:query IN BOOLEAN MODE)",
}
_SIZES = sa.select(corpora).where(
    corpora.c.tenant.in_(sa.bindparam("tenants")), corpora.c.passages > 0
)
_CANDIDATE = sa.select(passages.c.id, passages.c.tenant, passages.c.words, passages.c.terms)

Sizes = Sequence[Any]


class Word(NamedTuple):
    counts: list[int]
    """How many passages hold the word, tier by tier."""
    terms: dict[str, str]
    """The word's term for each tenant in scope."""

    def in_tier(self, letter: str) -> list[str]:
        return [letter + term for term in self.terms.values()]


@functools.lru_cache(maxsize=20_000)
def term(tenant: str, word: str) -> str:
    hashed = hashlib.blake2b(f"{tenant}\0{word}".encode(), digest_size=5).digest()
    return base64.b32encode(hashed).decode().lower()


def entries(tenant: str, words: Iterable[str]) -> str:
    """What the index reads for a passage of these words."""
    found = []
    for word, count in Counter(words).items():
        hashed = term(tenant, word)
        found += [letter + hashed for letter, least in TIERS.items() if count >= least]
    return " ".join(found)


def sizes_of(connection: sa.Connection, scope: SearchScope) -> Sizes:
    """The totals of each tenant in scope that has passages."""
    return connection.execute(_SIZES, {"tenants": scope.tenants}).all()


def search(
    connection: sa.Connection, scope: SearchScope, sizes: Sizes, query: list[str], limit: int
) -> dict[str, float]:
    """The ids of the best passages, best first, with their scores."""
    if not query:
        return {}
    words = _look_up(connection, [row.tenant for row in sizes], query)
    candidates = _candidates(connection, scope, words, limit)

    total = sum(row.passages for row in sizes)
    mean_length = max(sum(row.words for row in sizes) / total, 1)
    weights: dict[str, list[tuple[str, float]]] = {row.tenant: [] for row in sizes}
    for word in words:
        rarity = math.log((total + 1) / (min(word.counts[0], total) + 0.5))
        for tenant, hashed in word.terms.items():
            weights[tenant].append((hashed, rarity * (_K1 + 1)))

    scored = []
    for id, tenant, length, indexed in candidates:
        damping = _K1 * (1 - _B + _B * length / mean_length)
        score = 0.0
        for hashed, weight in weights.get(tenant, ()):
            if tier := indexed.count(hashed):
                frequency = _TIER_FREQUENCY[min(tier, len(TIERS))]
                score += weight * frequency / (frequency + damping)
        if score:
            scored.append((-score, id))
    return {id: -score for score, id in heapq.nsmallest(limit, scored)}


def _look_up(connection: sa.Connection, tenants: list[str], query: list[str]) -> list[Word]:
    """The query's words with their counts, rarest first."""
    words = [Word([0] * len(TIERS), {t: term(t, word) for t in tenants}) for word in query]
    by_term = {hashed: word for word in words for hashed in word.terms.values()}
    statement = sa.select(terms.c.term, *(terms.c[letter] for letter in TIERS)).where(
        terms.c.tenant.in_(tenants), terms.c.term.in_(by_term)
    )
    for hashed, *counts in connection.execute(statement):
        for tier, count in enumerate(counts):
            by_term[hashed].counts[tier] += count
    # Keep uncounted words if there is room: their document may be being stored right now.
    words.sort(key=lambda word: word.counts[0] or math.inf)
    return words[:_MAX_WORDS]


def _candidates(
    connection: sa.Connection, scope: SearchScope, words: list[Word], limit: int
) -> Iterable[Sequence[Any]]:
    known = [word for word in words if word.counts[0]]
    followed = [entry for word in words[len(known) :] for entry in word.in_tier("a")]
    common = []
    room = CANDIDATES
    for place, word in enumerate(known):
        # Twice an even share, since the rarer words say more.
        share = min(room, 2 * room // (len(known) - place))
        if word.counts[0] > share:
            common.append(word)
        for letter, count in zip(TIERS, word.counts, strict=True):
            if count <= share:
                followed += word.in_tier(letter)
                room -= count
                break

    if common and scope.tags and (few := _all_if_few(connection, scope)) is not None:
        return few
    found = _match(connection, scope, [[entry] for entry in followed], CANDIDATES)
    if len(common) > 1:
        together = zip(*(word.in_tier("a") for word in common[:3]), strict=True)
        found |= _match(connection, scope, list(together), CANDIDATES // 4)
    if common and (scope.tags or len(found) < limit):
        # The counts know nothing of filters, so what a filter leaves may well fit.
        anywhere = [[entry] for word in common for entry in word.in_tier("a")]
        found |= _match(connection, scope, anywhere, CANDIDATES)
    return found.values()


def _all_if_few(connection: sa.Connection, scope: SearchScope) -> Sequence[Any] | None:
    """All the passages in scope, if they are few. This avoids a corpus scan for a common word."""
    first, *others = scope.tags
    own = document_tags.alias()
    tagged = sa.select(own.c.document).where(own.c.tenant.in_(scope.tenants), own.c.tag.in_(first))
    tagged = tagged.where(*_having(own.c.document, others)).limit(CANDIDATES + 1)
    keys = connection.scalars(tagged).all()
    chosen = passages.c.document.in_(keys)
    one_too_many = sa.select(passages.c.number).where(chosen).offset(CANDIDATES).limit(1)
    if len(keys) > CANDIDATES or connection.execute(one_too_many).first():
        return None
    return connection.execute(_CANDIDATE.where(chosen)).all()


def _match(
    connection: sa.Connection, scope: SearchScope, groups: Sequence[Sequence[str]], limit: int
) -> dict[str, Sequence[Any]]:
    """Passages in scope that hold all the entries of at least one group."""
    if not groups:
        return {}
    dialect = connection.dialect.name
    if dialect == "sqlite":
        queries = [" OR ".join(" AND ".join(group) for group in groups)]
    elif dialect == "postgresql":
        queries = [" | ".join(" & ".join(group) for group in groups)]
    elif len(groups[0]) == 1:
        queries = [" ".join(group[0] for group in groups)]
    else:
        queries = [" ".join(f"+{entry}" for entry in group) for group in groups]

    matches = sa.text(_MATCH.get(dialect, _MATCH["mysql"]))
    statement = _CANDIDATE.where(matches, *within(scope)).limit(limit)
    results = (connection.execute(statement, {"query": query}).all() for query in queries)
    return {row[0]: row for rows in results for row in rows}


def within(scope: SearchScope) -> list[sa.ColumnElement[bool]]:
    """The conditions that keep a query on passages inside a scope."""
    return [passages.c.tenant.in_(scope.tenants), *_having(passages.c.document, scope.tags)]


def _having(document: sa.ColumnElement[str], tags: list[list[str]]) -> list[sa.Exists]:
    tagged = sa.exists().where(document_tags.c.document == document)
    return [tagged.where(document_tags.c.tag.in_(any_of)) for any_of in tags]
