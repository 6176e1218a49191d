"""Takes a thread's last answer away to regenerate it, and puts it back if no new one comes."""

import dataclasses
from collections.abc import Sequence

import sqlalchemy as sa

from flask_agora.messages import Json, Message, estimate_tokens
from flask_agora.runs import stop_reasons
from flask_agora.runs.state import Answering, Progress
from flask_agora.runs.transaction import Transaction
from flask_agora.store import message_rows, rows
from flask_agora.store.tables.core import messages
from flask_agora.values import events
from flask_agora.values.errors import Refusal
from flask_agora.values.phrases import Phrase
from flask_agora.values.records import Run, Thread
from flask_agora.values.state import RunState

_m = messages.c


class _Regenerating(RunState):
    replaced: Sequence[Json] = ()
    """The messages of the old answer, until the run ends."""


def may_regenerate(thread: Thread) -> bool:
    """Not before the first turn after a handover: the model would not see what people have said."""
    answering = Answering(thread)
    return not answering.handed_over and answering.returned_after != thread.runs


def set_answer_aside(tx: Transaction, run: Run) -> None:
    """Move the last answer from the transcript to the new run, which is not stored yet."""
    thread = tx.root
    if thread.active_run_id:
        raise Refusal(409, "run_active", "Stop the run in progress before you regenerate.")
    if not may_regenerate(thread):
        message = Phrase("This turn was handed over to a person. Send a new message instead.")
        raise Refusal(409, "handed_over", message)
    of_thread = _m.thread_id == thread.id
    asked = tx.connection.scalar(sa.select(sa.func.max(_m.seq)).where(of_thread, _m.role == "user"))
    if asked is None:
        raise Refusal(409, "nothing_to_regenerate", "This thread has no message to answer.")
    turn = [m for m in message_rows.read(tx.connection, thread.id, asked) if m.role != "note"]
    if any(map(_keeps_calls, tx.runs(rows.runs.c.id.in_({message.run_id for message in turn})))):
        asked = max((message.seq for message in turn if message.role == "tool"), default=asked)
    dropped = [message for message in turn if message.seq > max(asked, thread.history_from)]
    tx.connection.execute(messages.delete().where(of_thread, _m.seq.in_([m.seq for m in dropped])))
    thread.context_tokens = max(thread.context_tokens - estimate_tokens(dropped), 0)
    if any(m.text.strip() and stop_reasons.of_message(m) != "refusal" for m in dropped):
        _Regenerating(run).replaced = [dataclasses.asdict(message) for message in dropped]


def _keeps_calls(run: Run) -> bool:
    """Whether a run's calls must not be forgotten: actions, sub-agents and a form's answers."""
    progress, waited_for_a_person = Progress(run), run.segment > 1
    return progress.has_approvals or progress.has_children or waited_for_a_person


def restore_unless_answered(tx: Transaction, run: Run, status: str) -> None:
    """As a run ends, put the old answer back in its place, ahead of whatever the run stored."""
    state = _Regenerating(run)
    replaced, state.replaced = state.replaced, ()
    if not replaced or (status == "completed" and Progress(run).stop_reason != "empty"):
        return
    thread, old = tx.thread(run.thread_id), [Message(**fields) for fields in replaced]
    message_rows.insert(tx.connection, thread, *old)
    thread.context_tokens += estimate_tokens(old)
    tx.emit(run, events.snapshot_marker(thread.last_seq))
