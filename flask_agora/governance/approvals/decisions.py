"""Decisions: approve, edit, reject, and settle an unknown outcome."""

import time
from dataclasses import dataclass

from flask_agora.governance import pauses
from flask_agora.governance.approvals import edits, requests, revisions, settlement
from flask_agora.governance.approvals.deciders import Deciders, is_requester
from flask_agora.governance.approvals.edits import Edit, Edits
from flask_agora.governance.approvals.revisions import Revisions
from flask_agora.governance.gate import Gate
from flask_agora.messages import Json
from flask_agora.runs.active import ActiveRuns
from flask_agora.runs.jobs import Jobs
from flask_agora.runs.outcomes import CallOutcome
from flask_agora.runs.transaction import Transaction, Transactions
from flask_agora.runs.views import approval_view
from flask_agora.store import rows
from flask_agora.store.database import Store
from flask_agora.values.actors import Actor
from flask_agora.values.errors import Refusal, RunFailure, not_found
from flask_agora.values.records import Approval, Decision
from flask_agora.values.shapes import ApprovalView


@dataclass
class Decisions:
    store: Store
    transactions: Transactions
    jobs: Jobs
    runs: ActiveRuns
    gate: Gate
    deciders: Deciders
    edits: Edits
    revisions: Revisions

    def decide(
        self,
        actor: Actor,
        id: str,
        *,
        approve: bool,
        via: str,
        arguments: Json | None = None,
        remember: bool = False,
        revision: int = 1,
        reason: str | None = None,
        send_key: str | None = None,
    ) -> ApprovalView:
        """Every protocol decides through here. Needs an app context."""
        seen = self.deciders.visible(actor, id)
        if approve:
            seen = self.revisions.current(seen)
        is_open = approve and seen.status == "pending" and seen.expires_at > time.time()
        # Check the revision first: the actor may have been entitled to decide the one they saw.
        if is_open and revision != seen.revision:
            raise revisions.changed(seen)
        if not self.deciders.may_decide(actor, seen):
            raise Refusal(403, "forbidden", "You may see this approval, but not decide it.")
        edit, reason = None, reason and self._redacted(seen, reason)
        if is_open:
            self._refuse_if_paused(seen)
            if arguments is not None and arguments != seen.arguments:
                edit = self.edits.check(actor, seen, arguments)
        with self.jobs.eagerly(), self.transactions.begin(seen.thread_id) as tx:
            approval = _undecided(tx, id)
            if approval.status == "pending":
                # The checks above applied to another revision.
                if approval.revision != seen.revision:
                    raise revisions.changed(approval)
                requests.show(approval, seen.details)
                approval.decided_by, approval.decided_via = actor.owner, via
                approval.decided_at, approval.reason = tx.now, reason
                if not approve:
                    given = f"The reason given: {reason}" if reason else ""
                    settlement.settle(tx, approval, CallOutcome("rejected", given), by=actor)
                else:
                    _approve(tx, actor, approval, edit, remember=remember)
                decision = Decision(
                    **actor.scope,
                    approval_id=id,
                    thread_id=approval.thread_id,
                    revision=approval.revision,
                    verdict="edited" if approval.status == "pending" else approval.status,
                    via=via,
                    reason=reason,
                    send_key=send_key,
                )
                rows.decisions.insert(tx.connection, decision)
        if approval.status == "expired":
            raise Refusal(410, "expired", "This approval has expired.")
        if self.jobs.eager:
            with self.store.read() as connection:
                approval = rows.approvals.get(connection, id) or approval
        return approval_view(approval)

    def _redacted(self, approval: Approval, text: str) -> str:
        """Redact a decider's text like an event, since it is stored and streamed."""
        if not text:
            return text
        try:
            return self.gate.redacted(self.runs.of_call(approval.call_row_id)[0], text)
        except RunFailure:
            return "(Withheld, since it could not be checked.)"

    def _refuse_if_paused(self, approval: Approval) -> None:
        """Refuse early, so that the approval stays pending. The claim enforces the pause."""
        with self.store.read() as connection:
            found = pauses.stored(connection)
            run = rows.runs.get(connection, approval.run_id) if found else None
        if run and (pause := pauses.stopping_run(found, run, approval.tool)):
            raise Refusal(409, "paused", pause.message)

    def settle_unknown(
        self, actor: Actor, id: str, *, succeeded: bool, note: str = ""
    ) -> ApprovalView:
        """Record what an operator found had really happened. Needs an app context."""
        seen = self.deciders.visible(actor, id)
        if not self.deciders.governs(actor, seen):
            raise Refusal(403, "forbidden", "Only an operator may settle an unknown outcome.")
        found = "it took effect" if succeeded else "it did not take effect"
        text = f"An operator has checked, and {found}. {self._redacted(seen, note)}".strip()
        with self.jobs.eagerly(), self.transactions.begin(seen.thread_id) as tx:
            approval = rows.approvals.get(tx.connection, id)
            if approval is None or approval.status != "unknown":
                raise Refusal(409, "not_unknown", "The outcome of this action is not unknown.")
            outcome = CallOutcome("succeeded" if succeeded else "failed", text)
            settlement.settle(tx, approval, outcome, by=actor)
        return approval_view(approval)


def _undecided(tx: Transaction, id: str) -> Approval:
    """Load a pending or expired approval. Expiry is not raised here, since it must commit."""
    approval = rows.approvals.get(tx.connection, id)
    if approval is None:
        raise not_found("approval")
    settlement.expire_if_due(tx, approval)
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
        requests.ask_again(tx, approval, actor, notify=True)
        return
    if remember and approval.details.get("canRemember") and is_requester(actor, approval):
        requests.remember(tx, approval)
    requests.approve(tx, approval, actor)
