"""Who may see and decide an approval, and the decisions themselves."""

from __future__ import annotations

import json
import logging
import time
from typing import TYPE_CHECKING

import sqlalchemy as sa

from flask_agora.actors import ALL_TENANTS, Actor
from flask_agora.errors import Refusal, RunFailure, ToolError, not_found
from flask_agora.messages import Json
from flask_agora.records import Approval
from flask_agora.runs import approvals, gate
from flask_agora.runs.change import change
from flask_agora.runs.invoke import Outcome
from flask_agora.runs.views import approval_view
from flask_agora.store import rows
from flask_agora.tools import REQUESTER

if TYPE_CHECKING:
    from flask_agora.runs.runtime import Runtime

log = logging.getLogger(__name__)


def _is_requester(actor: Actor, approval: Approval) -> bool:
    return actor.scope == approval.scope


def _governs(runtime: Runtime, actor: Actor, approval: Approval) -> bool:
    return runtime.identities.governed_by(actor) in (ALL_TENANTS, approval.tenant)


def _holds_role(actor: Actor, approval: Approval) -> bool:
    if approval.approver == REQUESTER or actor.scope["tenant"] != approval.tenant:
        return False
    approver = approval.approver
    return actor.has_any([approver] if isinstance(approver, str) else approver)


def may_decide(runtime: Runtime, actor: Actor, approval: Approval) -> bool:
    """Needs an app context, for the host's callbacks."""
    if approval.approver == REQUESTER:
        entitled = _is_requester(actor, approval) or _governs(runtime, actor, approval)
    else:
        entitled = _holds_role(actor, approval) and not _is_requester(actor, approval)
    tool = runtime.declarations.tools.get(approval.tool)
    if not (entitled and tool and tool.can_decide):
        return entitled
    try:
        return bool(tool.can_decide(actor, approval))
    except Exception:
        log.exception("can_decide of %s failed, so it refuses.", approval.tool)
        return False


def visible(runtime: Runtime, actor: Actor, id: str) -> Approval:
    with runtime.store.read() as connection:
        approval = rows.approvals.get(connection, id)
    if approval is None or not (
        _is_requester(actor, approval)
        or _holds_role(actor, approval)
        or _governs(runtime, actor, approval)
    ):
        raise not_found("approval")
    return approval


def pending_for(runtime: Runtime, actor: Actor, after: str, limit: int) -> list[Approval]:
    """Those that the actor asked for or may decide, oldest first."""
    column = rows.approvals.c
    named = [json.dumps(role, ensure_ascii=False) for role in actor.roles]
    if runtime.identities.governed_by(actor) is not None:
        named.append(json.dumps(REQUESTER))
    likely = (column.approver.contains(name, autoescape=True) for name in named)
    query = (
        rows.approvals.table.select()
        .where(column.tenant == actor.scope["tenant"], column.status == "pending")
        .where(column.expires_at > time.time(), sa.or_(column.owner == actor.id, *likely))
        .order_by(column.id)
        .limit(limit)
    )
    found: list[Approval] = []
    while len(found) < limit:
        with runtime.store.read() as connection:
            page = rows.approvals.fetch(connection, query.where(column.id > after))
        found += [a for a in page if _is_requester(actor, a) or may_decide(runtime, actor, a)]
        if len(page) < limit:
            break
        after = page[-1].id
    return found[:limit]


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
) -> Json:
    """Every protocol decides through here. Needs an app context."""
    seen = visible(runtime, actor, id)
    if not may_decide(runtime, actor, seen):
        raise Refusal(403, "forbidden", "You may see this approval, but not decide it.")
    edited = None
    if seen.status == "pending" and arguments is not None and arguments != seen.arguments:
        edited = _check_edit(runtime, actor, seen, arguments)
    with runtime.eagerly(), change(runtime, seen.thread_id) as tx:
        approval = rows.approvals.get(tx.connection, id)
        assert approval is not None
        if approval.status == "pending" and approval.expires_at <= tx.now:
            approvals.settle(tx, approval, Outcome("expired", ""))
        elif approval.status != "expired":
            if approval.status != "pending" or approval.arguments != seen.arguments:
                raise Refusal(409, "not_pending", f"This approval is {approval.status} already.")
            approval.decided_by, approval.decided_via = actor.id, via
            approval.decided_at, approval.reason = tx.now, reason
            if edited is not None:
                approval.details["proposed"], approval.arguments = approval.arguments, edited
            if approve:
                approvals.release(tx, approval)
            else:
                given = f"The reason given: {reason}" if reason else ""
                approvals.settle(tx, approval, Outcome("rejected", given))
    if approval.status == "expired":
        raise Refusal(410, "expired", "This approval has expired.")
    return approval_view(visible(runtime, actor, id) if runtime.eager else approval)


def _check_edit(runtime: Runtime, actor: Actor, approval: Approval, arguments: Json) -> Json:
    if approval.approver == REQUESTER and not _is_requester(actor, approval):
        raise Refusal(403, "forbidden", "Only the requester may change these arguments.")
    run, record = runtime.activate_call(approval)
    try:
        call, _ = gate.admit(run, record, gate.offered(run), arguments)
    except (ToolError, RunFailure) as error:
        raise Refusal(422, "invalid_arguments", str(error)) from error
    return call.arguments


def settle_unknown(
    runtime: Runtime, actor: Actor, id: str, *, succeeded: bool, note: str = ""
) -> Json:
    """Record what an operator found had really happened. Needs an app context."""
    seen = visible(runtime, actor, id)
    if not _governs(runtime, actor, seen):
        raise Refusal(403, "forbidden", "Only an operator may settle an unknown outcome.")
    found = "it took effect" if succeeded else "it did not take effect"
    text = f"An operator has checked, and {found}. {note}".strip()
    with runtime.eagerly(), change(runtime, seen.thread_id) as tx:
        approval = rows.approvals.get(tx.connection, id)
        if approval is None or approval.status != "unknown":
            raise Refusal(409, "not_unknown", "The outcome of this action is not unknown.")
        approvals.settle(tx, approval, Outcome("succeeded" if succeeded else "failed", text))
    return approval_view(approval)
