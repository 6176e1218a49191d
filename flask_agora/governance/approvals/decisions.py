"""Decisions: approve, edit, reject, and settle an unknown outcome."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from flask_agora.governance import gate, pauses
from flask_agora.governance.approvals import edits, revisions, transitions
from flask_agora.governance.approvals.deciders import (
    governs,
    is_requester,
    may_decide,
    pending_for,
    visible,
)
from flask_agora.governance.approvals.edits import Edit
from flask_agora.loop.invoke import Outcome
from flask_agora.messages import Json
from flask_agora.runs.transaction import Transaction, change
from flask_agora.runs.views import approval_view
from flask_agora.store import rows
from flask_agora.values.actors import Actor
from flask_agora.values.errors import Refusal, RunFailure, not_found
from flask_agora.values.records import Approval
from flask_agora.values.shapes import ApprovalView

if TYPE_CHECKING:
    from flask_agora.runtime import Runtime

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
    revision: int = 1,
    reason: str | None = None,
    details: Json | None = None,
) -> ApprovalView:
    """Every protocol decides through here. Needs an app context."""
    seen = visible(runtime, actor, id)
    if approve:
        seen = revisions.current(runtime, seen)
    is_open = approve and seen.status == "pending" and seen.expires_at > time.time()
    # First, since the revision that this actor saw may have been theirs to decide.
    if is_open and revision != seen.revision:
        raise revisions.changed(seen)
    if not may_decide(runtime, actor, seen):
        raise Refusal(403, "forbidden", "You may see this approval, but not decide it.")
    edit, reason = None, reason and _screened(runtime, seen, reason)
    if is_open:
        _refuse_if_paused(runtime, seen)
        if arguments is not None and arguments != seen.arguments:
            edit = edits.check(runtime, actor, seen, arguments)
    with runtime.eagerly(), change(runtime, seen.thread_id) as tx:
        approval = _undecided(tx, id)
        if approval.status == "pending":
            # The checks above were of another revision.
            if approval.revision != seen.revision:
                raise revisions.changed(approval)
            transitions.show(approval, seen.details)
            approval.decided_by, approval.decided_via = actor.owner, via
            approval.decided_at, approval.reason = tx.now, reason
            approval.details |= details or {}
            if not approve:
                given = f"The reason given: {reason}" if reason else ""
                transitions.settle(tx, approval, Outcome("rejected", given), by=actor)
            else:
                _approve(tx, actor, approval, edit, remember=remember)
    if approval.status == "expired":
        raise Refusal(410, "expired", "This approval has expired.")
    if runtime.eager:
        with runtime.store.read() as connection:
            approval = rows.approvals.get(connection, id) or approval
    return approval_view(approval)


def _screened(runtime: Runtime, approval: Approval, text: str) -> str:
    """What a decider writes is stored and streamed, so it passes the filters on events."""
    if not (text and runtime.hooks["event"]):
        return text
    try:
        return gate.screened(runtime.activate_call(approval)[0], text)
    except RunFailure:
        return "(Withheld, since it could not be checked.)"


def _refuse_if_paused(runtime: Runtime, approval: Approval) -> None:
    """So that it stays pending. The claim is what guarantees that it does not run."""
    with runtime.store.read() as connection:
        found = pauses.stored(connection)
        run = rows.runs.get(connection, approval.run_id) if found else None
    if run and (pause := pauses.stopping_run(found, run, approval.tool)):
        raise Refusal(409, "paused", pause.message)


def _undecided(tx: Transaction, id: str) -> Approval:
    """It is pending or expired. Its expiry is to be committed, so that is not raised here."""
    approval = rows.approvals.get(tx.connection, id)
    if approval is None:
        raise not_found("approval")
    if approval.status == "pending" and approval.expires_at <= tx.now:
        transitions.settle(tx, approval, Outcome("expired", ""))
    if approval.status not in ("pending", "expired"):
        raise Refusal(409, "not_pending", f"This approval is {approval.status} already.")
    return approval


def _approve(
    tx: Transaction, actor: Actor, approval: Approval, edit: Edit | None, *, remember: bool
) -> None:
    if edit:
        edits.apply(approval, edit)
    if edit and not edit.approves:
        approval.mode = edit.requirement.mode
        if edit.requirement.ttl:
            approval.expires_at = tx.now + edit.requirement.ttl
        transitions.ask_again(tx, approval, actor, notify=True)
        return
    if remember and approval.details.get("canRemember") and is_requester(actor, approval):
        transitions.remember(tx, approval)
    transitions.release(tx, approval)
    transitions.log(tx, approval, "approval.approved", actor)


def settle_unknown(
    runtime: Runtime, actor: Actor, id: str, *, succeeded: bool, note: str = ""
) -> ApprovalView:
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
        transitions.settle(tx, approval, outcome, by=actor)
    return approval_view(approval)
