"""Follows what the desk wrote in others' threads into forks, exports and erasures."""

import dataclasses
from collections.abc import Iterable, Iterator
from contextlib import suppress

import sqlalchemy as sa

from flask_agora.features.handover import handovers, posts
from flask_agora.features.handover.handovers import Handovers
from flask_agora.features.handover.tables import DeskEntry, desk_entries, entry_rows
from flask_agora.messages import Json, Message, new_id
from flask_agora.runs.hook_protocols import Erases, Exports, OnFork
from flask_agora.runs.state import Answering
from flask_agora.runs.transaction import Transaction, Transactions
from flask_agora.store import message_rows
from flask_agora.store.database import Store
from flask_agora.streams.hub import Hub
from flask_agora.values.actors import ERASED, DataSubject
from flask_agora.values.errors import Refusal
from flask_agora.values.events import iso
from flask_agora.values.records import Thread

_e = desk_entries.c


@dataclasses.dataclass
class Authors(OnFork, Exports, Erases):
    store: Store
    transactions: Transactions
    hub: Hub
    handovers: Handovers
    """Building it registers its job, which may outlast the agents' option."""

    def fork(self, tx: Transaction, thread: Thread, copy: Thread) -> None:
        """The assistant answers a fork, and notes stay behind."""
        if not posts.Posted(thread).has_handovers:
            return
        posts.Posted(copy).has_handovers = True
        copied = _e.thread_id == thread.id, _e.seq <= copy.last_seq, _e.note.is_(None)
        for entry in entry_rows.where(tx.connection, *copied):
            entry_rows.insert(
                tx.connection, dataclasses.replace(entry, id=new_id(), thread_id=copy.id)
            )
        stored = message_rows.read(tx.connection, copy.id)
        said = [each for each in stored if each.role == "note" and "handover" in each.metadata]
        if said and said[-1].metadata["handover"]["event"] != "returned":
            posts.post(tx, "returned")
            Answering(copy).returned_after = 0

    def export(self, subject: DataSubject) -> Iterator[tuple[str, Iterable[Json]]]:
        yield "desk_entries", self._exported(subject)

    def erase(self, subject: DataSubject, thread_ids: list[str] | None) -> None:
        """Their words stay, without their name. A thread that they had taken waits again."""
        for thread_id in self._threads_of(subject) if thread_ids is None else ():
            with suppress(Refusal), self.transactions.begin(thread_id) as tx:
                for entry, message in _written(tx.connection, subject, thread_id):
                    if message:
                        posts.take_name_off(message)
                        message_rows.update(tx.connection, thread_id, message)
                    unnamed = desk_entries.update().values(owner=ERASED, name=None)
                    tx.connection.execute(unnamed.where(_e.id == entry.id))
                handover = handovers.find(tx.connection, thread_id)
                if handover and handover.taker == subject.owner:
                    handovers.requeue(tx, handover)
            # The thread's events hold the name too. A reader gets a snapshot instead.
            self.hub.flush()
            self.hub.log.forget([thread_id])

    def _exported(self, subject: DataSubject) -> Iterator[Json]:
        for thread_id in self._threads_of(subject):
            with self.store.read() as connection:
                written = _written(connection, subject, thread_id)
            for entry, message in written:
                said = {"created_at": iso(entry.created_at), "message": message and message.text}
                yield dataclasses.asdict(entry) | said

    def _threads_of(self, subject: DataSubject) -> list[str]:
        """None for a tenant, whose entries go with its threads."""
        if subject.owner is None:
            return []
        with self.store.read() as connection:
            return list(connection.scalars(sa.select(_e.thread_id).where(_by(subject)).distinct()))


def _by(subject: DataSubject) -> sa.ColumnElement[bool]:
    return (_e.tenant == subject.tenant) & (_e.owner == subject.owner)


def _written(
    connection: sa.Connection, subject: DataSubject, thread_id: str
) -> list[tuple[DeskEntry, Message | None]]:
    entries = entry_rows.where(connection, _by(subject), _e.thread_id == thread_id)
    first = min((entry.seq for entry in entries), default=1)
    by_seq = {each.seq: each for each in message_rows.read(connection, thread_id, first - 1)}
    return [(entry, by_seq.get(entry.seq) if entry.note is None else None) for entry in entries]
