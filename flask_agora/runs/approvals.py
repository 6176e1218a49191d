"""An approval's life: asked for, moved by conditional updates, and settled."""

import json

import sqlalchemy as sa

from flask_agora import events, signals
from flask_agora.messages import Json
from flask_agora.records import Approval
from flask_agora.runs import lifecycle, results
from flask_agora.runs.active import ActiveCall
from flask_agora.runs.change import Change
from flask_agora.runs.gate import Requirement
from flask_agora.runs.invoke import Outcome
from flask_agora.runs.views import approval_view
from flask_agora.store import rows
from flask_agora.tools import REQUESTER

_MOVE = rows.approvals.update_by_id.where(rows.approvals.c.status == sa.bindparam("was"))

_WHAT_HAPPENED = {
    "rejected": "It was rejected, and was not run.",
    "expired": "Nobody decided in time, so the request expired and it was not run.",
    "superseded": "It was superseded before anybody decided, and was not run.",
    "cancelled": "It was cancelled, and was not run.",
    "unknown": "Its outcome is unknown: it may or may not have taken effect. Do not repeat it.",
}


class Conflict(Exception):
    """The approval was not in the status that the move started from."""


def request(tx: Change, call: ActiveCall, requirement: Requirement) -> None:
    run, record = call.run.record, call.record
    approval = Approval(
        id=record.id,
        **record.scope,
        run_id=run.id,
        thread_id=run.root_thread_id,
        call_id=record.call_id,
        tool=record.tool,
        fingerprint=call.tool.fingerprint,
        arguments=call.arguments,
        approver=requirement.approver,
        mode=requirement.mode,
        expires_at=tx.now + requirement.ttl,
        due_at=tx.now + requirement.ttl,
        details={"chain": run.input["chain"]} if "chain" in run.input else {},
    )
    rows.approvals.insert(tx.connection, approval)
    run.state["asked"] = True
    call.metadata["approvalId"] = approval.id
    if approval.mode == "blocking":
        record.status, record.state["interrupt"] = "approval", _interrupt(approval)
    else:
        who = "the user" if approval.approver == REQUESTER else json.dumps(approval.approver)
        record.close(
            "proposed",
            f"Not run yet: it is pending approval by {who}, as proposal {approval.id}. "
            "The outcome will be posted to this conversation. Do not propose it again.",
        )
    view = approval_view(approval)
    tx.emit(run, events.custom("approval", view))
    tx.after(lambda: signals.notify(signals.approval_requested, tx.runtime.app, approval=view))


def _interrupt(approval: Approval) -> Json:
    return {
        "id": approval.id,
        "reason": "tool_call",
        "message": f"Approve {approval.tool}?",
        "toolCallId": approval.call_id,
        "expiresAt": events.iso(approval.expires_at),
        "metadata": approval_view(approval),
    }


def move(tx: Change, approval: Approval, status: str, due_at: float | None = None) -> None:
    """The one conditional UPDATE behind every decision, claim and outcome."""
    was, approval.status, approval.due_at = approval.status, status, due_at
    if not rows.approvals.update(tx.connection, approval, _MOVE, was=was):
        raise Conflict
    tx.emit(None, events.custom("approval", approval_view(approval)))


def release(tx: Change, approval: Approval) -> None:
    """Mark it approved, and get it executed: by its run if that waits, else by a job."""
    call = rows.calls.get(tx.connection, approval.id)
    if call and not call.closed:
        move(tx, approval, "approved")
        call.state.pop("interrupt", None)
        results.save_call(tx, call)
        lifecycle.wake(tx, tx.run(approval.run_id))
    else:
        move(tx, approval, "approved", tx.now + tx.runtime.settings.lease_seconds)
        tx.after(tx.runtime.dispatch_action, approval.id)


def settle(tx: Change, approval: Approval, outcome: Outcome, metadata: Json | None = None) -> None:
    """Give it its last status, and tell the model: in the waiting call, or else in a note."""
    call = rows.calls.get(tx.connection, approval.id)
    assert call is not None
    was_open = not call.closed
    call.state.pop("interrupt", None)
    call.state.setdefault("metadata", {}).update(metadata or {})
    call.close(outcome.status, _report(approval, outcome))
    results.save_call(tx, call)
    shown = results.capped(tx, call, call.thread_id if was_open else approval.thread_id)
    approval.settled_at = tx.now
    if outcome.status in ("succeeded", "failed"):
        whole = outcome.text if outcome.value is None else outcome.value
        approval.result = whole if shown == call.result else shown
    move(tx, approval, outcome.status)
    if was_open:
        lifecycle.wake(tx, tx.run(approval.run_id))
    elif outcome.status != "cancelled":
        about = call.state["metadata"] | {"status": outcome.status, "tool": approval.tool}
        lead = "" if outcome.status in _WHAT_HAPPENED else f" {outcome.status}"
        results.post_note(tx, f"{approval.tool}{lead}: {shown}", about)
    view = approval_view(approval)
    tx.after(lambda: signals.notify(signals.approval_settled, tx.runtime.app, approval=view))


def _report(approval: Approval, outcome: Outcome) -> str:
    sentences = [_WHAT_HAPPENED.get(outcome.status), outcome.text]
    if "proposed" in approval.details and outcome.status in ("succeeded", "failed", "unknown"):
        sentences.append(f"(A person changed the arguments to {json.dumps(approval.arguments)}.)")
    return " ".join(filter(None, sentences))
