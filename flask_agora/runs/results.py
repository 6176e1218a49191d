"""How results reach the transcript: capped, in order, and one for each call."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import sqlalchemy as sa
from pydantic import Field

from flask_agora import signals
from flask_agora.host.tools import Tool
from flask_agora.messages import Json, Message, result_part
from flask_agora.runs.globals import current_run
from flask_agora.runs.transaction import Transaction
from flask_agora.runs.views import message_views
from flask_agora.store import rows
from flask_agora.values import events
from flask_agora.values.errors import ToolError
from flask_agora.values.records import Call, Run

if TYPE_CHECKING:
    from flask_agora.runs.active import ActiveRun

_NOT_ERRORS = ("succeeded", "proposed")


def step_calls(connection: sa.Connection, run: Run) -> list[Call]:
    """The calls of the step that is open, if one is."""
    if not run.state.get("open_step"):
        return []
    column = rows.calls.c
    in_step = (column.run_id == run.id) & (column.step == run.step)
    return rows.calls.where(connection, in_step, order=column.position)


def save_call(tx: Transaction, call: Call) -> None:
    rows.calls.update(tx.connection, call)
    if call.closed:
        tx.signal(signals.call_ended, call=call)


def capped(tx: Transaction, call: Call, thread_id: str) -> str:
    """The result as the model first sees it. Cutting one gives the thread `read_result`."""
    text = call.result or ""
    cap = call.state.get("cap") or tx.runtime.settings.limits.result_chars
    if len(text) <= cap:
        return text
    tx.thread(thread_id).state["paged"] = True
    return (
        f"{text[:cap]}\n[Truncated: {cap} of {len(text)} characters shown. For more, call "
        f'read_result with id "{call.id}" and offset {cap}.]'
    )


def close_step(tx: Transaction, run: Run, calls: list[Call]) -> Message:
    """The message that answers every call of the step. The caller stores it."""
    del run.state["open_step"]
    parts = [
        result_part(
            call.call_id, capped(tx, call, run.thread_id), error=call.status not in _NOT_ERRORS
        )
        | {"id": call.id, "metadata": {"status": call.status, **call.state.get("metadata", {})}}
        for call in calls
    ]
    message = Message("tool", parts, run_id=run.id, created_at=tx.now)
    for view in message_views([message]):
        tx.emit(run, events.call_result(view))
    return message


def post_note(tx: Transaction, text: str, metadata: Json) -> None:
    """Add a message to the user's thread from outside any turn."""
    note = Message("note", [{"type": "text", "text": text}], metadata=metadata)
    tx.add_message(tx.root, note)
    start, content, end = events.whole_text(note.id, note.text)
    for event in (start | {"metadata": metadata}, content, end):
        tx.emit(None, event)


def read_result(id: str, offset: Annotated[int, Field(ge=0, lt=2**31 - 1)] = 0) -> str:
    """Read more of a tool result that was truncated.

    Args:
        id: The id given where the result was cut.
        offset: How many characters to skip.
    """
    runtime, column = current_run.runtime, rows.calls.c
    size = runtime.settings.limits.result_chars
    query = sa.select(sa.func.substr(column.result, offset + 1, size + 1)).where(
        column.id == id, rows.owned(rows.calls.table, current_run.record.scope)
    )
    with runtime.store.read() as connection:
        page: str | None = connection.scalar(query)
    if page is None:
        raise ToolError("There is no stored result with that id.")
    if len(page) <= size:
        return f"{page}\n[End of the result.]"
    return f"{page[:size]}\n[More follows, from offset {offset + size}.]"


class Paging:
    """Offers `read_result` once a thread has a result that was cut."""

    def __init__(self, page_chars: int) -> None:
        self._tool = Tool(
            function=read_result, name="read_result", essential=True, max_result=page_chars + 100
        )

    def tools(self, run: ActiveRun) -> Iterator[Tool]:
        if run.thread.state.get("paged"):
            yield self._tool
