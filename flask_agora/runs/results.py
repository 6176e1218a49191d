"""How results reach the transcript: capped, in order, and one for each call."""

import sqlalchemy as sa

from flask_agora import signals
from flask_agora.messages import Json, Message, Part, result_part, text_part
from flask_agora.runs import waits
from flask_agora.runs.state import CallProgress, Progress
from flask_agora.runs.transaction import Transaction
from flask_agora.runs.views import attachment_views, message_views
from flask_agora.store import message_rows, rows
from flask_agora.store.statements import Statement
from flask_agora.values import events
from flask_agora.values.records import Call, Run
from flask_agora.values.state import ThreadState, stored_as

_NOT_ERRORS = ("succeeded", "proposed")
_OF_STEP = Statement(
    rows.calls.table.select()
    .filter_by(run_id=sa.bindparam("run"), step=sa.bindparam("step"))
    .order_by(rows.calls.c.position)
)


class CutResults(ThreadState):
    exist: bool = stored_as("paged", False)
    """The thread then has the tool ``read_result``, even if its agent has no reads."""


def step_calls(connection: sa.Connection, run: Run) -> list[Call]:
    """The calls of the step that is open, if one is."""
    if not Progress(run).open_step:
        return []
    return rows.calls.fetch(connection, _OF_STEP, {"run": run.id, "step": run.step})


def save_call(tx: Transaction, call: Call) -> None:
    if call.closed:
        waits.end(call)
    rows.calls.update(tx.connection, call)
    if call.closed:
        tx.signal(signals.call_ended, call=call)


def capped(tx: Transaction, call: Call, thread_id: str) -> str:
    """The result as the model first sees it. Truncation gives the thread `read_result`."""
    text = call.result or ""
    cap = CallProgress(call).cap or tx.settings.limits.result_chars
    if len(text) <= cap:
        return text
    CutResults(tx.thread(thread_id)).exist = True
    return (
        f"{text[:cap]}\n[Truncated: {cap} of {len(text)} characters shown. For more, call "
        f'read_result with id "{call.id}" and offset {cap}.]'
    )


def close_step(tx: Transaction, run: Run, calls: list[Call]) -> Message:
    """The message that answers every call of the step. The caller stores it."""
    Progress(run).open_step = False
    parts = [
        result_part(
            call.call_id, capped(tx, call, run.thread_id), error=call.status not in _NOT_ERRORS
        )
        | {
            "id": call.id,
            "metadata": {"status": call.status, **(CallProgress(call).metadata or {})},
        }
        for call in calls
    ]
    message = Message("tool", parts, run_id=run.id, created_at=tx.now)
    for view in message_views([message]):
        tx.emit(run, events.call_result(view))
    return message


def post_users_words(tx: Transaction, typed: str, text: str, metadata: Json) -> None:
    """Store the user's words without a turn. Clients get ``typed``, and the model ``text``."""
    # It goes with the latest turn, whose cards the user's next "yes" is still about.
    run_id = message_rows.last_run_id(tx.connection, tx.root)
    note = Message("note", [text_part(text)], metadata=metadata | {"typed": typed}, run_id=run_id)
    tx.add_message(tx.root, note)
    tx.emit(None, events.custom("message", *message_views([note])))


def post_note(tx: Transaction, text: str, metadata: Json, *for_model: Part) -> None:
    """Add a message to the user's thread from outside any turn.

    The model reads ``for_model``, if there is any, in place of the text. Its files are shown too.
    """
    note = Message("note", [text_part(text), *for_model], metadata=metadata)
    tx.add_message(tx.root, note)
    if files := attachment_views(note):
        metadata = metadata | {"attachments": files}
    start, content, end = events.whole_text(note.id, note.text)
    for event in (start | {"metadata": metadata}, content, end):
        tx.emit(None, event)
