"""How a protocol's client answers what a run waits for, and then follows the run again."""

import sqlalchemy as sa
from pydantic import AliasChoices, ConfigDict, Field, StrictBool, StrictInt

from flask_agora.features.questions import forms
from flask_agora.features.questions.forms import Forms
from flask_agora.governance.approvals.deciders import vote_of
from flask_agora.host.writes import return_connection
from flask_agora.messages import Json, Message
from flask_agora.routing.bodies import Body
from flask_agora.routing.routes import Caller
from flask_agora.runs.follow import RunFollower
from flask_agora.runs.reader import NO_CURSOR
from flask_agora.store import message_rows, rows
from flask_agora.store.tables.core import messages
from flask_agora.values.errors import Refusal, not_found
from flask_agora.values.records import Approval, Run, Thread


class Verdict(Body):
    """All that a client can say of an approval. The call itself is the stored one."""

    # A misspelt "editedArgs" must not approve the original ones.
    model_config = ConfigDict(extra="forbid")

    approved: StrictBool
    arguments: Json | None = Field(
        default=None, validation_alias=AliasChoices("editedArgs", "arguments")
    )
    remember: StrictBool = False
    revision: StrictInt = 1
    reason: str | None = Field(default=None, max_length=2000)
    comment: str | None = Field(default=None, max_length=2000)


def is_question(caller: Caller, id: str) -> bool:
    with caller.runtime.store.read() as connection:
        call = rows.calls.get_owned(connection, id, caller.actor.scope)
    return forms.is_form(call)


def answer(caller: Caller, id: str, answers: Json | None) -> bool:
    """Answer a form, or with ``None`` skip it. Return whether it was still open."""
    status = forms.view(caller.runtime.parts.get(Forms).find(caller.actor, id))["status"]
    if status != "pending" and (answers is None or status == "answered"):
        return False
    caller.runtime.parts.get(Forms).answer(caller.actor, id, answers)
    return True


def decide(caller: Caller, id: str, verdict: Verdict, via: str) -> bool:
    """Return false if this actor already made this decision: a client may resend a resume."""
    if _repeats(caller, caller.runtime.deciders.visible(caller.actor, id), verdict):
        return False
    if verdict.approved:
        details: Json = verdict.model_dump(exclude={"approved", "reason"})
    else:
        details = {"reason": verdict.reason}
    caller.runtime.decisions.decide(caller.actor, id, approve=verdict.approved, via=via, **details)
    return True


def _repeats(caller: Caller, approval: Approval, verdict: Verdict) -> bool:
    if not verdict.approved:
        return approval.status == "rejected" and approval.decided_by == caller.actor.owner
    if approval.status == "cancelled" or not vote_of(caller.actor, approval):
        return False
    edited = "proposed" in approval.details
    same = verdict.arguments == approval.arguments or (verdict.arguments is None and not edited)
    return approval.status != "rejected" and same


def give_up(caller: Caller, id: str, via: str) -> bool:
    """Skip a form or reject a call. One that is settled, or another's to decide, is left alone."""
    if is_question(caller, id):
        return answer(caller, id, None)
    try:
        return decide(caller, id, Verdict(approved=False), via)
    except Refusal as refusal:
        if refusal.status in (403, 409, 410):
            return False
        raise


def follow(caller: Caller, thread: Thread, *, snapshot: bool) -> RunFollower:
    """Follow the run that the thread had, from its latest start or else from a snapshot."""
    run = _run_of(caller, thread)
    return_connection(caller.runtime.app)
    return caller.runtime.followers.of_run(run).attach(NO_CURSOR if snapshot else None)


def _run_of(caller: Caller, thread: Thread) -> Run:
    column = rows.runs.c
    which = column.id == thread.active_run_id if thread.active_run_id else column.segment > 0
    query = rows.runs.table.select().where(column.thread_id == thread.id, which)
    with caller.runtime.store.read() as connection:
        found = rows.runs.fetch(connection, query.order_by(column.number.desc()).limit(1))
    if not found:
        raise not_found("run")
    return found[0]


def last_turn(caller: Caller, thread: Thread | None) -> list[Message]:
    """The thread's last user message, and all that came after it."""
    if thread is None:
        return []
    last = sa.select(sa.func.max(messages.c.seq)).where(
        messages.c.thread_id == thread.id, messages.c.role == "user"
    )
    with caller.runtime.store.read() as connection:
        seq = connection.scalar(last)
        return message_rows.read(connection, thread.id, seq - 1) if seq else []
