"""Write documents to the database. Each change is one transaction, so no reader sees half."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import mysql, postgresql, sqlite

from flask_agora.features.retrieval.keywords import TIERS
from flask_agora.features.retrieval.tables import corpora, document_tags, documents, passages, terms

Row = Mapping[str, Any]


def lock(connection: sa.Connection, tenant: str) -> None:
    """Serialize the writers of one tenant, until the transaction ends."""
    _add(connection, corpora, [{"tenant": tenant, "passages": 0, "words": 0}])


def version_of(connection: sa.Connection, key: str) -> int | None:
    version: int | None = connection.scalar(
        sa.select(documents.c.version).where(documents.c.key == key)
    )
    return version


def put(connection: sa.Connection, document: Row, tags: list[str], new: Sequence[Row]) -> None:
    """Store a document in place of any earlier version. Needs the `lock`."""
    key, tenant = document["key"], document["tenant"]
    old = _delete(connection, key)
    link = {"tenant": tenant, "document": key}
    connection.execute(documents.insert(), document)
    connection.execute(document_tags.insert(), [{**link, "tag": tag} for tag in tags])
    connection.execute(passages.insert(), [{**link, **passage} for passage in new])
    _recount(connection, tenant, old, new)


def remove(connection: sa.Connection, tenant: str, key: str) -> None:
    """Needs the `lock`."""
    _recount(connection, tenant, _delete(connection, key), [])


def _delete(connection: sa.Connection, key: str) -> list[Row]:
    own = passages.c.document == key
    old = connection.execute(sa.select(passages.c.terms, passages.c.words).where(own))
    rows: list[Row] = [dict(row) for row in old.mappings()]
    if not rows:
        return rows
    connection.execute(passages.delete().where(own))
    connection.execute(document_tags.delete().where(document_tags.c.document == key))
    connection.execute(documents.delete().where(documents.c.key == key))
    return rows


def _recount(
    connection: sa.Connection, tenant: str, old: Sequence[Row], new: Sequence[Row]
) -> None:
    """Keep the counts that ranking needs in step with the passages."""
    words = sum(row["words"] for row in new) - sum(row["words"] for row in old)
    _add(connection, corpora, [{"tenant": tenant, "passages": len(new) - len(old), "words": words}])

    change = _entry_counts(new)
    change.subtract(_entry_counts(old))
    rows = [
        {"tenant": tenant, "term": term, **{tier: change.get(tier + term, 0) for tier in TIERS}}
        for term in sorted({entry[1:] for entry, count in change.items() if count})
    ]
    if rows:
        _add(connection, terms, rows)
    fewer = [row["term"] for row in rows if change["a" + str(row["term"])] < 0]
    for start in range(0, len(fewer), 1000):
        listed = terms.c.term.in_(fewer[start : start + 1000])
        connection.execute(terms.delete().where(terms.c.tenant == tenant, listed, terms.c.a <= 0))


def _entry_counts(rows: Iterable[Row]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for row in rows:
        counts.update(row["terms"].split())
    return counts


def _add(connection: sa.Connection, table: sa.Table, rows: Sequence[Row]) -> None:
    """Insert these rows, or add their numbers to the rows that are there."""
    numbers = [column for column in table.c if not column.primary_key]
    statement: Any
    if connection.dialect.name in ("mysql", "mariadb"):
        statement = mysql.insert(table)
        sums = {column.name: column + statement.inserted[column.name] for column in numbers}
        statement = statement.on_duplicate_key_update(sums)
    else:
        statement = (sqlite if connection.dialect.name == "sqlite" else postgresql).insert(table)
        sums = {column.name: column + statement.excluded[column.name] for column in numbers}
        statement = statement.on_conflict_do_update(index_elements=table.primary_key, set_=sums)
    if connection.dialect.name == "postgresql":
        # Its driver would run the statement once for each row.
        connection.execute(statement.from_select(table.c.keys(), _unnested(table, rows)))
    else:
        connection.execute(statement, rows)


def _unnested(table: sa.Table, rows: Sequence[Row]) -> Any:
    columns = []
    for column in table.c:
        array = sa.ARRAY(sa.Text if column.primary_key else sa.BigInteger)
        columns.append(sa.func.unnest(sa.cast([row[column.name] for row in rows], array)))
    return sa.select(*columns)
