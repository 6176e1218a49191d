"""Erases a user or a tenant. Totals and the audit log's facts stay."""

from contextlib import suppress
from typing import Any

import sqlalchemy as sa

from flask_agora.features.attachments.tables import attachment_uses, attachments
from flask_agora.features.data_rights import holdings
from flask_agora.features.data_rights.holdings import Subject
from flask_agora.features.data_rights.removal import Removal, Removed, at_work, let_events_land
from flask_agora.features.retrieval.tables import corpora, ingests
from flask_agora.features.rollups.totals import NOBODY
from flask_agora.governance import audit
from flask_agora.loop import threads
from flask_agora.loop.actions import receipts
from flask_agora.runtime import Runtime
from flask_agora.store import rows
from flask_agora.store.tables import core, governance
from flask_agora.store.tables.budgets import ledger
from flask_agora.store.tables.governance import approvals, audit_parts, pauses
from flask_agora.values.errors import Refusal

ERASED = "(erased)"
"""In place of a decider's id. It is not empty, since that would mean that no person decided."""


def erase(runtime: Runtime, subject: Subject, *, stop: bool, dry_run: bool) -> Removed:
    removal, subjects = Removal(runtime, dry_run=dry_run), holdings.meant_by(runtime, subject)
    for each in subjects:
        _erase_rows(removal, each, stop=stop)
    # Last, and only when done: an erasure that is run again finds a deleted user's rows by these.
    if not removal.skipped:
        for each in subjects:
            removal.delete(core.logins, each.owns(core.logins))
    report = removal.report()
    if not dry_run:
        _conclude(runtime, subject, report)
    return report


def _erase_rows(removal: Removal, subject: Subject, *, stop: bool) -> None:
    runtime, dry_run, theirs = removal.runtime, removal.dry_run, subject.owns(core.threads)
    skipped_before = list(removal.skipped)
    files = removal.count(attachments, subject.owns(attachments))
    if stop and not dry_run:
        _stop_work(runtime, subject)
    removal.remove_threads(theirs, subject.owner, spared=sa.false())
    _take_names_off(removal, subject)
    _delete_the_rest(removal, subject)
    if runtime.declarations.has_atomic_actions and not dry_run:
        receipts.clear_results(runtime.app, runtime.store)
    if dry_run:
        kept = sa.select(attachment_uses.c.attachment_id)
        kept = kept.where(attachment_uses.c.thread_id.in_(removal.skipped))
        left = subject.owns(attachments) & attachments.c.id.in_(kept)
        removal.deleted["attachments"] += files - removal.count(attachments, left)
        return
    for hook in runtime.hooks["erase"]:
        hook(subject.scope, None)
    removal.deleted["attachments"] += files - removal.count(attachments, subject.owns(attachments))
    # With any that were begun meanwhile.
    remaining = holdings.root_threads(runtime.store, theirs)
    removal.skipped = skipped_before + [row.id for row in remaining]


def _stop_work(runtime: Runtime, subject: Subject) -> None:
    found = holdings.root_threads(runtime.store, subject.owns(core.threads))
    for batch in holdings.batches([row.id for row in found]):
        with runtime.store.read() as connection:
            busy = at_work(connection, batch, sa.false())
            stoppable = rows.threads.where(connection, core.threads.c.id.in_(busy))
        for thread in stoppable:
            with suppress(Refusal):  # Another erasure has removed it.
                threads.delete(runtime, thread)
    let_events_land()


def _take_names_off(removal: Removal, subject: Subject) -> None:
    removal.anonymize(ledger, subject.owns(ledger) & (ledger.c.owner != NOBODY), owner=NOBODY)
    # An approval holds its decider's id but not their tenant, which the audit log knows.
    entry, part = governance.audit.c, audit_parts.c
    decisions = sa.select(entry.subject, part.owner).where(
        subject.owns(audit_parts), part.part == "actor", entry.id == part.entry_id
    )
    decided = sa.tuple_(approvals.c.id, approvals.c.decided_by).in_(decisions)
    for_others = decided & ~subject.owns(approvals)
    if not removal.dry_run:
        _forget_events(removal.runtime, sa.select(approvals.c.thread_id).where(for_others))
    removal.anonymize(approvals, for_others, decided_by=ERASED)
    if subject.owner is None:
        # The switch stays, since lifting it would let go what somebody has stopped.
        removal.anonymize(pauses, subject.owns(pauses) & (pauses.c.reason != ""), reason="")


def _forget_events(runtime: Runtime, thread_ids: sa.Select[Any]) -> None:
    """They name the decider too. A reader who misses them gets a snapshot."""
    with runtime.store.read() as connection:
        ids = connection.scalars(thread_ids.distinct()).all()
    if ids:
        let_events_land()
        runtime.hub.flush()
    for batch in holdings.batches(ids):
        with runtime.store.read() as connection:
            family = holdings.with_sub_threads(connection, batch)
        runtime.hub.log.forget(family)


def _delete_the_rest(removal: Removal, subject: Subject) -> None:
    rest = holdings.outside_threads(subject)
    # A document that is being indexed lands only while its row in `ingests` is there, and those
    # who write documents take turns on the row in `corpora`.
    for table in sorted(rest, key=lambda table: (table is not ingests, table is corpora)):
        # Attachments go with their files.
        if table not in (ledger, pauses, attachments, core.logins):
            removal.delete(table, rest[table])


def _conclude(runtime: Runtime, subject: Subject, report: Removed) -> None:
    facts = {
        "of": "tenant" if subject.owner is None else "user",
        "deleted": report.deleted,
        "skipped": len(report.skipped),
    }
    with runtime.store.write() as connection:
        audit.record(connection, "data.erased", tenant=subject.tenant, facts=facts)
    if runtime.store.dialect == "sqlite":
        # Earlier versions of the pages are still in the write-ahead log.
        with runtime.store.read() as connection:
            connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")
