"""An approval's life: asked for, moved by conditional updates, and settled."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

import sqlalchemy as sa
from blinker import NamedSignal

from flask_agora import signals
from flask_agora.governance import audit
from flask_agora.governance.approvals import repeat_limits
from flask_agora.governance.policy import Requirement, roles_of
from flask_agora.loop.invoke import Outcome
from flask_agora.messages import Json
from flask_agora.runs import lifecycle, results
from flask_agora.runs.active import ActiveCall
from flask_agora.runs.transaction import Transaction
from flask_agora.runs.views import approval_view
from flask_agora.store import rows
from flask_agora.values import events
from flask_agora.values.actors import Actor
from flask_agora.values.records import Approval, Call
from flask_agora.values.result import View

if TYPE_CHECKING:
    from flask_agora.runtime import Runtime

_MOVE = rows.approvals.update_by_id.where(rows.approvals.c.status == sa.bindparam("was"))
_MAX_RETRY_SECONDS = 3600

EDITED = "A person changed the arguments to"
_SHOWN = ("preview", "notes")
_EXECUTED = ("succeeded", "failed", "unknown")
_WHAT_HAPPENED = {
    "rejected": "It was rejected, and was not run.",
    "expired": "Nobody decided in time, so the request expired and it was not run.",
    "superseded": "It was superseded before anybody decided, and was not run.",
    "cancelled": "It was cancelled, and was not run.",
    "unknown": "Its outcome is unknown: it may or may not have taken effect. Do not repeat it.",
}


class Conflict(Exception):
    """The approval was not in the status that the move started from."""


def request(tx: Transaction, call: ActiveCall, requirement: Requirement) -> None:
    """Store the approval of a call that has passed the gate. The caller saves the call."""
    approval = draft(tx, call, requirement)
    via = _decided_without_asking(tx, call, requirement)
    earlier = repeat_limits.review(tx, call, approval, asks=via is None)
    if earlier.refusal:
        call.record.close("denied", earlier.refusal)
        return
    call.run.record.state["asked"] = True
    for older in earlier.replaced:
        older.details["replacedBy"] = approval.id
        approval.details.setdefault("replaces", []).append(older.id)
        settle(tx, older, Outcome("superseded", "A newer request replaces it."))
    if via is None:
        ask(tx, approval, call.record)
        return
    approval.status, approval.mode, approval.due_at = "approved", "blocking", None
    approval.decided_via, approval.decided_at = via, tx.now
    call.record.status, call.metadata["approvalId"] = "approval", approval.id
    rows.approvals.insert(tx.connection, approval)
    log(tx, approval, "approval.approved")
    tx.emit(call.run.record, events.custom("approval", approval_view(approval)))


def draft(tx: Transaction, call: ActiveCall, requirement: Requirement) -> Approval:
    run, record = call.run.record, call.record
    details = {
        "chain": run.input.get("chain"),
        "requesterName": call.run.actor.name,
        "canRemember": requirement.can_be_remembered,
    }
    return Approval(
        id=record.id,
        **record.scope,
        run_id=run.id,
        thread_id=run.root_thread_id,
        call_id=record.call_id,
        tool=record.tool,
        fingerprint=call.tool.fingerprint,
        arguments=call.arguments,
        given=call.given,
        approver=requirement.approver,
        mode=requirement.mode,
        expires_at=tx.now + requirement.ttl,
        due_at=tx.now + requirement.ttl,
        details={key: value for key, value in details.items() if value} | requirement.details,
    )


def _decided_without_asking(
    tx: Transaction, call: ActiveCall, requirement: Requirement
) -> str | None:
    if not requirement.approver:
        return requirement.via
    remembered = tx.root.state.get("remembered", {}).get(call.name) == call.tool.fingerprint
    if remembered and requirement.can_be_remembered:
        return "remembered"
    return None


def remember(tx: Transaction, approval: Approval) -> None:
    """Stop asking about this tool in this thread, until a deploy changes its parameters."""
    tx.root.state.setdefault("remembered", {})[approval.tool] = approval.fingerprint
    approval.details["remembered"] = True


def ask(tx: Transaction, approval: Approval, record: Call) -> None:
    """Put it before its approver. The caller saves the call."""
    rows.approvals.insert(tx.connection, approval)
    log(tx, approval, "approval.requested")
    record.state.setdefault("metadata", {})["approvalId"] = approval.id
    _await_decision(approval, record)
    tx.emit(tx.run(approval.run_id), events.custom("approval", approval_view(approval)))
    tx.after(_signal, signals.approval_requested, tx.runtime, approval)


def _await_decision(approval: Approval, record: Call) -> None:
    record.state.pop("interrupt", None)
    if approval.mode == "blocking":
        record.status, record.state["interrupt"] = "approval", _interrupt(approval)
    else:
        record.close("proposed", _proposed(approval))


def show(approval: Approval, shown: Json) -> None:
    """Give its card this preview and these notes."""
    kept = {key: value for key, value in approval.details.items() if key not in _SHOWN}
    approval.details = kept | {key: shown[key] for key in _SHOWN if key in shown}


def revise(approval: Approval, shown: Json, arguments: Json | None = None) -> None:
    """Start a new revision, which no earlier card can approve. The caller stores it."""
    previous = {"arguments": approval.arguments, "preview": approval.details.get("preview")}
    show(approval, shown)
    approval.details["previous"] = previous
    approval.arguments = approval.arguments if arguments is None else arguments
    approval.revision += 1


def ask_again(
    tx: Transaction, approval: Approval, editor: Actor | None = None, *, notify: bool = False
) -> None:
    """Put a new revision before its approver."""
    approval.decided_by = approval.decided_via = approval.decided_at = None
    record = rows.calls.get(tx.connection, approval.id)
    assert record is not None
    if record.closed:
        approval.mode = "independent"
    move(tx, approval, "pending", approval.expires_at)
    log(tx, approval, "approval.changed", editor)
    if not record.closed:
        _await_decision(approval, record)
        results.save_call(tx, record)
        run = tx.run(approval.run_id)
        if record.closed or run.status != "waiting":
            lifecycle.wake(tx, run)
    if notify:
        tx.after(_signal, signals.approval_requested, tx.runtime, approval)


def _signal(signal: NamedSignal, runtime: Runtime, approval: Approval) -> bool:
    """With the tenant, without which a receiver cannot find the people to tell."""
    view = View(approval_view(approval), tenant=approval.tenant or None)
    return signals.notify(signal, runtime.app, approval=view)


def _proposed(approval: Approval) -> str:
    who = " or ".join(sorted(roles_of(approval.approver))) or "the user"
    return (
        f"Not run yet: it is pending approval by {who}, as proposal {approval.id}. The outcome "
        f"will be posted to this conversation. Do not propose it again. {_edit_notice(approval)}"
    ).strip()


def _interrupt(approval: Approval) -> Json:
    return {
        "id": approval.id,
        "reason": "tool_call",
        "message": f"Approve {approval.tool}?",
        "toolCallId": approval.call_id,
        "expiresAt": events.iso(approval.expires_at),
        "metadata": approval_view(approval),
    }


def log(
    tx: Transaction, approval: Approval, event: str, actor: Actor | None = None, **content: object
) -> None:
    """Add to its trail in the audit log. What an auditor needs after an erasure is in the facts."""
    facts: Json = {"approver": approval.approver, "revision": approval.revision}
    if event in ("approval.requested", "approval.changed", "approval.approved"):
        content["arguments"] = approval.arguments
        content |= {key: approval.details.get(key) for key in ("proposed", "chain", *_SHOWN)}
        facts["expiresAt"] = events.iso(approval.expires_at)
    if event in ("approval.approved", "approval.rejected"):
        by_requester = actor is not None and actor.scope == approval.scope
        facts |= {"via": approval.decided_via, "byRequester": by_requester}
        content["reason"] = approval.reason
    if actor:
        facts["heldRoles"] = sorted(roles_of(approval.approver).intersection(actor.roles))
    if event.startswith("action."):
        facts |= {"attempt": approval.attempts, "status": approval.status}
    facts |= {k: v for k, v in approval.details.items() if k in ("replacedBy", "remembered")}
    audit.record(
        tx.connection,
        event,
        tenant=approval.tenant,
        actor=actor,
        subject=approval.id,
        tool=approval.tool,
        facts=facts,
        owner=approval.owner,
        content={key: value for key, value in content.items() if value is not None},
    )


def move(tx: Transaction, approval: Approval, status: str, due_at: float | None = None) -> None:
    """The one conditional UPDATE behind every decision, claim and outcome."""
    was, approval.status, approval.due_at = approval.status, status, due_at
    if not rows.approvals.update(tx.connection, approval, _MOVE, was=was):
        raise Conflict
    tx.emit(None, events.custom("approval", approval_view(approval)))


def release(tx: Transaction, approval: Approval) -> None:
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


def settle(
    tx: Transaction,
    approval: Approval,
    outcome: Outcome,
    metadata: Json | None = None,
    *,
    by: Actor | None = None,
) -> None:
    """Give it its last status, and tell the model: in the waiting call, or else in a note."""
    call = rows.calls.get(tx.connection, approval.id)
    assert call is not None
    was_open = not call.closed
    if approval.status == "unknown":
        call.state["late"] = True
    call.state.pop("interrupt", None)
    call.state.setdefault("metadata", {}).update(metadata or {})
    call.close(outcome.status, _report(approval, outcome))
    results.save_call(tx, call)
    shown = results.capped(tx, call, call.thread_id if was_open else approval.thread_id)
    if outcome.status in ("succeeded", "failed"):
        whole = outcome.text if outcome.value is None else outcome.value
        approval.result = whole if shown == call.result else shown
    conclude(tx, approval, outcome.status, by)
    if was_open:
        lifecycle.wake(tx, tx.run(approval.run_id))
    elif outcome.status != "cancelled":
        about = call.state["metadata"] | {"status": outcome.status, "tool": approval.tool}
        lead = ":" if outcome.status in _WHAT_HAPPENED else f" {outcome.status}:"
        results.post_note(tx, f"{approval.tool}{lead} {shown}", about)


def conclude(tx: Transaction, approval: Approval, status: str, by: Actor | None = None) -> None:
    """Move it to a last status, log that, and owe the settled signal."""
    event = f"action.{status}" if status in _EXECUTED else f"approval.{status}"
    if approval.status == "unknown" and by:
        event = "action.settled"
    approval.settled_at = tx.now
    owed = signals.approval_settled.has_receivers_for(tx.runtime.app)
    move(tx, approval, status, tx.now + tx.runtime.settings.lease_seconds if owed else None)
    log(tx, approval, event, by, result=approval.result)
    if owed:
        tx.after(_deliver, tx.runtime, approval)


def signal_again(tx: Transaction, approval: Approval) -> None:
    """Each wait is as long as all before it together."""
    waited = min(tx.now - (approval.settled_at or tx.now), _MAX_RETRY_SECONDS)
    approval.due_at = tx.now + max(waited, tx.runtime.settings.lease_seconds)
    rows.approvals.update(tx.connection, approval)
    tx.after(_deliver, tx.runtime, approval)


def _deliver(runtime: Runtime, approval: Approval) -> None:
    if _signal(signals.approval_settled, runtime, approval):
        # An `unknown` that was settled meanwhile owes a signal of its own.
        delivered = {"key": approval.id, "was": approval.status, "due_at": None}
        with runtime.store.write() as connection:
            connection.execute(_MOVE, delivered)


def _report(approval: Approval, outcome: Outcome) -> str:
    sentences = [_WHAT_HAPPENED.get(outcome.status), outcome.text, _edit_notice(approval)]
    return " ".join(filter(None, sentences))


def _edit_notice(approval: Approval) -> str:
    if "proposed" not in approval.details:
        return ""
    return f"({EDITED} {json.dumps(approval.arguments)}.)"
