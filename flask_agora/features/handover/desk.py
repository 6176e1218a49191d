"""What the people of a role do with the threads that are handed to it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import sqlalchemy as sa

from flask_agora.features.attachments import plugin as attachments
from flask_agora.features.attachments.uploads import Attachment, Uploads
from flask_agora.features.handover import handovers, posts
from flask_agora.features.handover.handovers import Handovers
from flask_agora.features.handover.tables import (
    LIVE,
    DeskEntry,
    Handover,
    entry_rows,
    handover_rows,
)
from flask_agora.host.declarations import Declarations
from flask_agora.host.settings import Settings
from flask_agora.loop.threads import scoped_key
from flask_agora.messages import Message
from flask_agora.runs.jobs import Jobs
from flask_agora.runs.transaction import Transaction, Transactions
from flask_agora.store import message_rows, rows
from flask_agora.store.database import Store
from flask_agora.values.actors import Actor
from flask_agora.values.errors import Refusal, not_found
from flask_agora.values.phrases import Phrase
from flask_agora.values.records import UNSETTLED, Approval, Thread

_h, _e, _t, _a = handover_rows.c, entry_rows.c, rows.threads.c, rows.approvals.c


class Conversation(NamedTuple):
    handover: Handover
    thread: Thread
    messages: list[Message]
    notes: list[DeskEntry]
    approvals: list[Approval]
    """Those that are not settled."""


def desk_roles(declarations: Declarations) -> list[str]:
    return sorted({agent.handover for agent in declarations.agents.values() if agent.handover})


@dataclass
class Desk:
    """A thread that is not at the actor's desk is treated as not found."""

    settings: Settings
    declarations: Declarations
    store: Store
    transactions: Transactions
    jobs: Jobs
    handovers: Handovers
    uploads: Uploads

    def listing(self, actor: Actor, after: str | None, limit: int) -> list[tuple[Handover, Thread]]:
        """In the order in which they were asked for."""
        query = handover_rows.table.select().where(*self._visible(actor), _h.id > (after or ""))
        with self.store.read() as connection:
            found = handover_rows.fetch(connection, query.order_by(_h.id).limit(limit))
            threads = rows.threads.where(connection, _t.id.in_([h.thread_id for h in found]))
        by_id = {thread.id: thread for thread in threads}
        return [(each, by_id[each.thread_id]) for each in found if each.thread_id in by_id]

    def open(self, actor: Actor, thread_id: str) -> Conversation:
        """The whole thread. The audit log records that it was read."""
        with self._change(actor, thread_id) as (tx, _):
            handovers.record(tx, "read", actor)
        return self.read(actor, thread_id)

    def read(self, actor: Actor, thread_id: str, after: int = 0) -> Conversation:
        with self.store.read() as connection:
            handover = self._find(connection, actor, thread_id)
            if (thread := rows.threads.get(connection, thread_id)) is None:
                raise not_found("handover")
            notes = _e.thread_id == thread_id, _e.note.is_not(None)
            unsettled = _a.thread_id == thread_id, _a.status.in_(UNSETTLED)
            return Conversation(
                handover,
                thread,
                message_rows.read(connection, thread_id, after),
                entry_rows.where(connection, *notes, order=_e.created_at),
                rows.approvals.where(connection, *unsettled),
            )

    def file(self, actor: Actor, thread_id: str, id: str) -> Attachment:
        with self.store.read() as connection:
            handover = self._find(connection, actor, thread_id)
        if found := self.uploads.find(handover.scope, attachments.in_thread(thread_id, id)):
            return found[0]
        raise not_found("attachment")

    def take(self, actor: Actor, thread_id: str, *, force: bool) -> tuple[Handover, Thread]:
        with self._change(actor, thread_id) as (tx, handover):
            if not force:
                _refuse_anothers(handover, actor)
            if handover.taker != actor.owner:
                handovers.record(tx, "taken", actor, {"forced": handover.taker is not None})
                handover.taker, handover.taker_name = actor.owner, posts.name_of(actor)
                handover_rows.update(tx.connection, handover)
                posts.post(tx, "taken", actor)
        if tx.root.active_run_id:  # The process that began the handover may have died.
            self.handovers.stop_runs(thread_id)
        return handover, tx.root

    def reply(
        self, actor: Actor, thread_id: str, text: str, file_ids: Sequence[str], key: str | None
    ) -> tuple[Handover, Thread]:
        """A reply whose idempotency ``key`` was used in this thread is not posted again."""
        self.settings.limits.check_message(text, len(file_ids))
        if not (text.strip() or file_ids):
            raise Refusal(400, "invalid_request", "message: it is empty.")
        ids = list(dict.fromkeys(file_ids))
        files = self.uploads.by_id(actor.scope, ids) if ids else {}
        entry_id = key and scoped_key(actor, ascii((thread_id, key)))
        with self._change(actor, thread_id) as (tx, handover):
            if entry_id and entry_rows.get(tx.connection, entry_id):
                return handover, tx.root
            _refuse_anothers(handover, actor)
            if handover.taker is None:
                raise Refusal(409, "not_taken", "Take the conversation before you reply.")
            if len(files) < len(ids):
                raise not_found("attachment")
            parts = attachments.give(tx, actor, [files[id] for id in ids]) if ids else []
            posts.post(tx, "replied", actor, text, *parts, entry_id=entry_id)
            handovers.record(tx, "replied", actor, {"files": len(parts)})
        return handover, tx.root

    def add_note(self, actor: Actor, thread_id: str, text: str) -> DeskEntry:
        """A note is no message and causes no event, so nothing that the user reads can hold it."""
        self.settings.limits.check_message(text)
        if not text.strip():
            raise Refusal(400, "invalid_request", "text: it is empty.")
        with self._change(actor, thread_id) as (tx, _):
            handovers.record(tx, "noted", actor)
            return posts.add_entry(tx, actor, note=text)

    def pass_on(
        self, actor: Actor, thread_id: str, role: str | None, note: str
    ) -> tuple[Handover, Thread]:
        self.settings.limits.check_message(note)
        with self._change(actor, thread_id) as (tx, handover):
            _refuse_anothers(handover, actor)
            if role is not None and role not in (roles := desk_roles(self.declarations)):
                raise Refusal(400, "invalid_request", f"role: use one of {', '.join(roles)}.")
            if note.strip():
                posts.add_entry(tx, actor, note=note)
            if handover.taker or role not in (None, handover.role):
                handover.role = role or handover.role
                handovers.requeue(tx, handover)
                handovers.record(tx, "passed", actor, {"role": handover.role})
        return handover, tx.root

    def hand_back(self, actor: Actor, thread_id: str) -> None:
        with self._change(actor, thread_id) as (tx, handover):
            _refuse_anothers(handover, actor)
            handovers.end(tx, handover, actor)

    @contextmanager
    def _change(self, actor: Actor, thread_id: str) -> Iterator[tuple[Transaction, Handover]]:
        # Checked before the lock too, so that nobody locks a thread that they may not see.
        with self.store.read() as connection:
            tenant = self._find(connection, actor, thread_id).tenant
        with self.jobs.eagerly(), self.transactions.begin(thread_id, tenant=tenant) as tx:
            yield tx, self._find(tx.connection, actor, thread_id)

    def _find(self, connection: sa.Connection, actor: Actor, thread_id: str) -> Handover:
        found = handover_rows.where(connection, _h.thread_id == thread_id, *self._visible(actor))
        if not found:
            raise not_found("handover")
        return found[0]

    def _visible(self, actor: Actor) -> list[Any]:
        """Never the actor's own thread, whose notes are not for them."""
        roles = [role for role in desk_roles(self.declarations) if role in actor.roles]
        if not roles:
            raise not_found("handover")
        return [
            _h.tenant == actor.scope["tenant"],
            _h.role.in_(roles),
            _h.owner != actor.owner,
            LIVE,
        ]


def _refuse_anothers(handover: Handover, actor: Actor) -> None:
    if handover.taker not in (None, actor.owner):
        name = handover.taker_name or Phrase("A colleague")
        raise Refusal(
            409, "already_taken", Phrase("%(name)s has taken this conversation.", name=name)
        )
