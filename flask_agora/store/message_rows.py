"""Reads and writes messages."""

from collections.abc import Iterable, Sequence
from typing import Any

import sqlalchemy as sa

from flask_agora.messages import Message, text_part
from flask_agora.store import damage
from flask_agora.store.damage import Damaged
from flask_agora.store.statements import Statement
from flask_agora.store.tables.core import messages
from flask_agora.values.records import Thread

_m = messages.c
_FIELDS = _m["role", "parts", "id", "metadata", "seq", "run_id", "created_at"]
SELECT = sa.select(*_FIELDS).order_by(_m.seq)
"""Narrow it, and pass its rows to `parse`."""
_IN_THREAD = _m.thread_id == sa.bindparam("thread")
_AFTER = Statement(SELECT.where(_IN_THREAD, _m.seq > sa.bindparam("after")))
_INSERT = Statement(messages.insert(), _m.keys())
_UPDATE = messages.update().where(_IN_THREAD, _m.seq == sa.bindparam("place"))


def read(connection: sa.Connection, thread_id: str, after: int = 0) -> list[Message]:
    return parse(_AFTER.rows(connection, {"thread": thread_id, "after": after}))


def parse(rows: Iterable[Sequence[Any]]) -> list[Message]:
    found = [Message(*row) for row in rows]
    for message in found:
        if not _are_parts(message.parts):
            message.parts = damage.stand_in(message.parts, list)
            message.parts.append(text_part("[This message is unreadable.]"))
        if message.metadata is None:
            message.metadata = {}
        elif type(message.metadata) is not dict:
            message.metadata = damage.stand_in(message.metadata, dict)
    return found


def _are_parts(value: Any) -> bool:
    return type(value) is list and all(type(each) is dict and "type" in each for each in value)


def is_damaged(message: Message) -> bool:
    return isinstance(message.parts, Damaged) or isinstance(message.metadata, Damaged)


def require_whole(found: Iterable[Message]) -> None:
    """A damaged message can be shown, but not given to a model, copied or rated."""
    if any(map(is_damaged, found)):
        raise damage.refusal()


def last_run_id(connection: sa.Connection, thread: Thread) -> str | None:
    """The run of the thread's last message, if that has one."""
    is_last = _m.thread_id == thread.id, _m.seq == thread.last_seq
    run_id: str | None = connection.scalar(sa.select(_m.run_id).where(*is_last))
    return run_id


def insert(connection: sa.Connection, thread: Thread, *new: Message) -> None:
    rows = [
        {
            "thread_id": thread.id,
            "tenant": thread.tenant,
            "owner": thread.owner,
            "seq": message.seq,
            "id": message.id,
            "run_id": message.run_id,
            "role": message.role,
            "parts": message.parts,
            "metadata": message.metadata or None,
            "created_at": message.created_at,
        }
        for message in new
    ]
    _INSERT.write_each(connection, rows)


def update(connection: sa.Connection, thread_id: str, message: Message) -> None:
    metadata = message.metadata
    is_kept = metadata or isinstance(metadata, Damaged)
    values = {"parts": message.parts, "metadata": metadata if is_kept else None}
    connection.execute(_UPDATE, {"thread": thread_id, "place": message.seq, **values})
