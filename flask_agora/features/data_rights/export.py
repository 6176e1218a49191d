"""All that is stored of a user or a tenant, as plain values."""

from collections.abc import Iterator

import sqlalchemy as sa

from flask_agora.features.data_rights import holdings
from flask_agora.features.data_rights.holdings import Condition, Subject
from flask_agora.features.retrieval import tables
from flask_agora.governance import audit
from flask_agora.messages import Json
from flask_agora.runtime import Runtime
from flask_agora.store.tables import core, governance
from flask_agora.store.tables.base import Timestamp
from flask_agora.values.events import iso

# Copies and indexes of what other tables hold.
_DERIVED = (core.events, tables.corpora, tables.terms, tables.document_tags)


def export(
    runtime: Runtime, subject: Subject, *, dry_run: bool
) -> Iterator[tuple[str, Json]] | None:
    """Each row with the name of its table, or ``None`` if there is none."""
    subjects = holdings.meant_by(runtime, subject)
    held = [each for each in subjects if next(_held(runtime, each), None)]
    return _audited(runtime, held, dry_run=dry_run) if held else None


def _audited(
    runtime: Runtime, subjects: list[Subject], *, dry_run: bool
) -> Iterator[tuple[str, Json]]:
    """Only a dry run stays out of the audit log."""
    for subject in subjects:
        if not dry_run:
            with runtime.store.write() as connection:
                facts = {"of": "tenant" if subject.owner is None else "user"}
                audit.record(connection, "data.exported", **subject.scope, facts=facts)
        yield from _held(runtime, subject)


def _held(runtime: Runtime, subject: Subject) -> Iterator[tuple[str, Json]]:
    store = runtime.store
    roots = [row.id for row in holdings.root_threads(store, subject.owns(core.threads))]
    for batch in holdings.batches(roots):
        with store.read() as connection:
            ids = holdings.with_sub_threads(connection, batch)
        for table, condition in reversed(holdings.of_threads(ids).items()):
            yield from _rows(runtime, table, condition)
    for table, condition in holdings.outside_threads(subject).items():
        yield from _rows(runtime, table, condition)
    for hook in runtime.hooks["export"]:
        for name, rows in hook(subject.scope):
            yield from ((name, row) for row in rows)


def _rows(runtime: Runtime, table: sa.Table, condition: Condition) -> Iterator[tuple[str, Json]]:
    if table in _DERIVED:
        return
    query = table.select()
    if table is governance.audit_parts:
        # A part means little without its entry.
        entry = governance.audit.c
        query = query.add_columns(entry.event, entry.subject, entry.tool, entry.created_at)
        query = query.where(entry.id == table.c.entry_id)
    times = [column.name for column in query.selected_columns if type(column.type) is Timestamp]
    for page in holdings.pages(runtime.store, table, query, condition):
        for row in page:
            yield holdings.name_of(table), row | {name: iso(row[name]) for name in times}
