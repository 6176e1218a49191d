"""Stores a user's rating of an answer."""

import sqlalchemy as sa

from flask_agora.messages import Json, new_id
from flask_agora.runs.transaction import Transaction
from flask_agora.store import message_rows
from flask_agora.store.tables.core import messages, runs
from flask_agora.store.tables.ratings import ratings
from flask_agora.values.errors import not_found

_m = messages.c


def rate(tx: Transaction, message_id: str, feedback: Json | None) -> None:
    """``None`` takes the rating back."""
    thread, connection = tx.root, tx.connection
    is_it = (_m.thread_id == thread.id) & (_m.id == message_id) & (_m.role == "assistant")
    found = message_rows.parse(connection.execute(message_rows.SELECT.where(is_it)))
    if not found:
        raise not_found("message")
    message_rows.require_whole(found)
    run_id = found[0].run_id
    metadata = {k: v for k, v in found[0].metadata.items() if k != "feedback"}
    which = {"thread_id": thread.id, "message_id": message_id}
    connection.execute(ratings.delete().filter_by(**which))
    if feedback:
        metadata["feedback"] = feedback
        rating: Json = {"id": new_id(), "created_at": tx.now, **thread.scope, **which}
        agent = connection.scalar(sa.select(runs.c.agent).where(runs.c.id == run_id))
        rating |= {"run_id": run_id, "agent": agent or thread.agent or ""}
        connection.execute(ratings.insert(), rating | feedback)
    connection.execute(messages.update().where(is_it).values(metadata=metadata))
