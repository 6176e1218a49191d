"""Decisions: approve, edit, reject, and settle an unknown outcome."""

from __future__ import annotations

import time
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from flask_agora.actors import Actor
from flask_agora.errors import Refusal, RunFailure, ToolError, not_found
from flask_agora.messages import Json, new_id
from flask_agora.records import Approval, Call
from flask_agora.runs import lifecycle, results
from flask_agora.runs.active import ActiveCall, ActiveRun
from flask_agora.runs.change import Change, change
from flask_agora.runs.governance import approvals, gate, pauses
from flask_agora.runs.governance.deciders import (
    governs,
    is_requester,
    may_decide,
    pending_for,
    visible,
)
from flask_agora.runs.governance.policy import Requirement
from flask_agora.runs.invoke import Outcome
from flask_agora.runs.views import approval_view
from flask_agora.store import rows
from flask_agora.tools import REQUESTER

if TYPE_CHECKING:
    from flask_agora.runs.runtime import Runtime

__all__ = ["decide", "may_decide", "pending_for", "settle_unknown", "visible"]


def decide(
    runtime: Runtime,
    actor: Actor,
    id: str,
    *,
    approve: bool,
    via: str,
    arguments: Json | None = None,
    remember: bool = False,
    reason: str | None = None,
    details: Json | None = None,
) -> Json:
    """Every protocol decides through here. Needs an app context."""
    seen = visible(runtime, actor, id)
    if not may_decide(runtime, actor, seen):
        raise Refusal(403, "forbidden", "You may see this approval, but not decide it.")
    edit, reason = None, reason and _screened(runtime, seen, reason)
    if approve and seen.status == "pending" and seen.expires_at > time.time():
        _refuse_if_paused(runtime, seen)
        if arguments is not None and arguments != seen.arguments:
            edit = _check_edit(runtime, actor, seen, arguments)
    with runtime.eagerly(), change(runtime, seen.thread_id) as tx:
        approval = _undecided(tx, id)
        if approval.status == "pending":
            approval.decided_by, approval.decided_via = actor.id, via
            approval.decided_at, approval.reason = tx.now, reason
            approval.details |= details or {}
            if not approve:
                given = f"The reason given: {reason}" if reason else ""
                approvals.settle(tx, approval, Outcome("rejected", given), by=actor)
            elif edit and edit.needs_another:
                _hand_on(tx, actor, approval, edit)
            else:
                _approve(tx, actor, approval, edit, remember=remember)
    if approval.status == "expired":
        raise Refusal(410, "expired", "This approval has expired.")
    if runtime.eager:
        with runtime.store.read() as connection:
            approval = rows.approvals.get(connection, id) or approval
    return approval_view(approval)


def _activate(runtime: Runtime, approval: Approval) -> tuple[ActiveRun, Call]:
    try:
        return runtime.activate_call(approval)
    except Refusal:
        # Another's edit has handed its call on, under a new id.
        raise Refusal(409, "not_pending", "This approval is superseded already.") from None


def _screened(runtime: Runtime, approval: Approval, text: str) -> str:
    """What a decider writes is stored and streamed, so it passes the filters on events."""
    if not (text and runtime.hooks["event"]):
        return text
    try:
        return gate.screened(_activate(runtime, approval)[0], text)
    except RunFailure:
        return "(Withheld, since it could not be checked.)"


def _refuse_if_paused(runtime: Runtime, approval: Approval) -> None:
    """So that it stays pending. The claim is what guarantees that it does not run."""
    with runtime.store.read() as connection:
        found = pauses.stored(connection)
        run = rows.runs.get(connection, approval.run_id) if found else None
    if run and (pause := pauses.stopping_run(found, run, approval.tool)):
        raise Refusal(409, "paused", pause.message)


def _undecided(tx: Change, id: str) -> Approval:
    """It is pending or expired. Its expiry is to be committed, so that is not raised here."""
    approval = rows.approvals.get(tx.connection, id)
    if approval is None:
        raise not_found("approval")
    if approval.status == "pending" and approval.expires_at <= tx.now:
        approvals.settle(tx, approval, Outcome("expired", ""))
    if approval.status not in ("pending", "expired"):
        raise Refusal(409, "not_pending", f"This approval is {approval.status} already.")
    return approval


class _Edit(NamedTuple):
    call: ActiveCall
    requirement: Requirement
    needs_another: bool
    """The editor is not among those who may approve the new arguments."""


def _check_edit(
    runtime: Runtime, actor: Actor, approval: Approval, arguments: Json
) -> _Edit | None:
    """The whole gate again, as the requester. ``None`` if nothing has really changed."""
    if approval.approver == REQUESTER and not is_requester(actor, approval):
        raise Refusal(403, "forbidden", "Only the requester may change these arguments.")
    run, record = _activate(runtime, approval)
    try:
        call, requirement = gate.admit(run, record, gate.offered(run), arguments)
    except (ToolError, RunFailure) as error:
        raise Refusal(422, "invalid_arguments", str(error)) from error
    if call.arguments == approval.arguments:
        return None
    if requirement is None or not requirement.approver:
        # It would need nobody, so the approval that it is getting is more than enough.
        requirement = Requirement(approval.approver, approval.mode, 0)
    edited = replace(approval, arguments=call.arguments, approver=requirement.approver)
    # A governor approves in the requester's place only what the requester has seen.
    may_approve = may_decide(runtime, actor, edited) and (
        edited.approver != REQUESTER or is_requester(actor, edited)
    )
    if not may_approve and edited.approver == approval.approver:
        raise Refusal(403, "forbidden", "You may not approve it with these arguments.")
    return _Edit(call, requirement, needs_another=not may_approve)


def _approve(
    tx: Change, actor: Actor, approval: Approval, edit: _Edit | None, *, remember: bool
) -> None:
    if edit:
        approval.details.setdefault("proposed", approval.arguments)
        approval.details.pop("preview", None)
        approval.details |= edit.requirement.details
        approval.arguments, approval.approver = edit.call.arguments, edit.requirement.approver
        approval.fingerprint = edit.call.tool.fingerprint
    if remember and approval.details.get("canRemember") and is_requester(actor, approval):
        approvals.remember(tx, approval)
    approvals.release(tx, approval)
    approvals.log(tx, approval, "approval.approved", actor)


def _hand_on(tx: Change, editor: Actor, old: Approval, edit: _Edit) -> None:
    """Ask anew under a new id, so that a card of the old arguments cannot approve the new ones."""
    record = rows.calls.get(tx.connection, old.id)
    assert record is not None
    was_open, record.id = not record.closed, new_id()
    tx.connection.execute(rows.calls.update_by_id, {"key": old.id, "id": record.id})
    new = approvals.draft(tx, replace(edit.call, record=record), edit.requirement)
    new.details |= {"proposed": old.details.get("proposed", old.arguments), "replaces": [old.id]}
    if not was_open:
        new.mode = "independent"
    old.details["replacedBy"] = new.id
    approvals.conclude(tx, old, "superseded", editor)
    approvals.ask(tx, new, record, editor)
    results.save_call(tx, record)
    if was_open:
        lifecycle.wake(tx, tx.run(old.run_id))
    else:
        about = {"approvalId": old.id, "status": "superseded", "tool": old.tool}
        results.post_note(tx, f"{old.tool}: {record.result}", about)


def settle_unknown(
    runtime: Runtime, actor: Actor, id: str, *, succeeded: bool, note: str = ""
) -> Json:
    """Record what an operator found had really happened. Needs an app context."""
    seen = visible(runtime, actor, id)
    if not governs(runtime, actor, seen):
        raise Refusal(403, "forbidden", "Only an operator may settle an unknown outcome.")
    found = "it took effect" if succeeded else "it did not take effect"
    text = f"An operator has checked, and {found}. {_screened(runtime, seen, note)}".strip()
    with runtime.eagerly(), change(runtime, seen.thread_id) as tx:
        approval = rows.approvals.get(tx.connection, id)
        if approval is None or approval.status != "unknown":
            raise Refusal(409, "not_unknown", "The outcome of this action is not unknown.")
        outcome = Outcome("succeeded" if succeeded else "failed", text)
        approvals.settle(tx, approval, outcome, by=actor)
    return approval_view(approval)
