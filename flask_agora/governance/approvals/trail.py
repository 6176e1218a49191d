"""An approval's entries in the audit log."""

from flask_agora.governance import audit
from flask_agora.governance.policy import roles_of
from flask_agora.messages import Json
from flask_agora.runs.transaction import Transaction
from flask_agora.values import events
from flask_agora.values.actors import Actor
from flask_agora.values.records import Approval

SHOWN = ("preview", "notes")
"""The keys of ``details`` that the tool's own functions fill."""


def add(
    tx: Transaction, approval: Approval, event: str, actor: Actor | None = None, **content: object
) -> None:
    """Add an audit entry for the approval. Its facts hold what must survive an erasure."""
    facts: Json = {"approver": approval.approver, "revision": approval.revision}
    if event in ("approval.requested", "approval.changed", "approval.approved"):
        content["arguments"] = approval.arguments
        content |= {key: approval.details.get(key) for key in ("proposed", "chain", *SHOWN)}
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
