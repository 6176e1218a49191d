"""Executes an approved call, once: checks it again, claims it, and has it run."""

from __future__ import annotations

import logging
import time
from typing import TYPE_CHECKING, NamedTuple

import sqlalchemy as sa

from flask_agora.governance import gate, pauses
from flask_agora.governance.approvals import repeat_limits, transitions
from flask_agora.loop.actions import attempts, rivals
from flask_agora.loop.invoke import Outcome, success
from flask_agora.messages import Json
from flask_agora.runs import results
from flask_agora.runs.active import ActiveCall
from flask_agora.runs.transaction import Transaction, change
from flask_agora.store import counters, rows
from flask_agora.store.database import is_outage
from flask_agora.values.errors import RunFailure, ToolError
from flask_agora.values.records import Approval

if TYPE_CHECKING:
    from flask_agora.runtime import Runtime

log = logging.getLogger(__name__)

_RIVAL_SECONDS = 0.05
_OUTAGE_SECONDS = 1


def execute(runtime: Runtime, approval_id: str) -> None:
    """Harmless to call twice, from anywhere: only one claim succeeds."""
    while pause := _attempt(runtime, approval_id):
        time.sleep(pause)


def _attempt(runtime: Runtime, approval_id: str) -> float | None:
    """Return the seconds after which to try again, if it could not be claimed just now."""
    with runtime.store.read() as connection:
        seen = rows.approvals.get(connection, approval_id)
    if seen is None or seen.status != "approved":
        return None
    if (claims := rivals.claims_so_far(runtime, seen)) is None:
        return _RIVAL_SECONDS
    verdict = _check_again(runtime, seen)
    with change(runtime, seen.thread_id) as tx:
        approval = rows.approvals.get(tx.connection, approval_id)
        if approval is None or _version(approval) != _version(seen):
            return None
        if isinstance(verdict, gate.Outage) and approval.expires_at > tx.now:
            # A run waits here. A proposal frees its worker, and the sweeper sends it again.
            return None if approval.due_at else _OUTAGE_SECONDS
        if isinstance(verdict, Exception):
            refuse(tx, approval, str(verdict))
        elif not (_asked_again(tx, approval, verdict) or _held_back(tx, approval, verdict.call)):
            if not rivals.claim(tx, claims):
                return _RIVAL_SECONDS
            _claim(tx, approval, verdict.call)
    if approval.status == "executing" and isinstance(verdict, _Checked):
        attempts.run(runtime, approval, verdict.call)
    if approval.status != "approved" and _cap_on(runtime, approval):
        _start_next(runtime)
    return None


def _version(approval: Approval) -> tuple[str, int, int]:
    return approval.status, approval.attempts, approval.revision


class _Checked(NamedTuple):
    call: ActiveCall
    shown: Json
    """Its preview and notes now, if a person decided it."""
    ttl: float


def _check_again(runtime: Runtime, approval: Approval) -> _Checked | ToolError | RunFailure:
    """The whole gate, with the requester's rights, the tool and the policy as they are now."""
    run, record = runtime.activate_call(approval)
    try:
        tool = gate.permitted(run, approval.tool)
        if tool.fingerprint != approval.fingerprint:
            raise ToolError("The tool's parameters have changed since it was proposed.")
        call, needs = gate.readmit(run, record, tool, approval)
        if needs and not needs.is_met_by(approval.approver, by_person=bool(approval.decided_by)):
            who = " or ".join(sorted(needs.roles)) or "the user"
            raise ToolError(f"It now needs approval by {who}, which it does not have.")
        shown = gate.shown_beside(call) if approval.decided_by else {}
    except (ToolError, RunFailure) as error:
        return error
    except Exception as error:
        log.exception("The requester of %s could not be loaded.", approval.id)
        kind = gate.Outage if is_outage(error) else ToolError
        return kind("The requester's rights could not be checked.")
    return _Checked(call, shown, needs.ttl if needs else runtime.settings.approval_ttl)


def refuse(tx: Transaction, approval: Approval, why: str) -> None:
    status = "unknown" if approval.may_have_run else "failed"
    transitions.settle(tx, approval, Outcome(status, f"Not run. {why.removeprefix('Not run. ')}"))


def _asked_again(tx: Transaction, approval: Approval, checked: _Checked) -> bool:
    """If the facts are no longer those that its decider saw, it goes back to be decided."""
    if not approval.decided_by or checked.shown.get("preview") == approval.details.get("preview"):
        return False
    if approval.may_have_run:
        refuse(tx, approval, "Its preview has changed, perhaps through the earlier attempt.")
    else:
        transitions.revise(approval, checked.shown)
        approval.expires_at = tx.now + checked.ttl
        transitions.ask_again(tx, approval, notify=True)
    return True


def _held_back(tx: Transaction, approval: Approval, call: ActiveCall) -> bool:
    """A proposal that is held stays approved, and the sweeper sends it again."""
    pause = pauses.stopping_run(pauses.stored(tx.connection), call.run.record, approval.tool)
    if pause and (not call.record.closed or approval.expires_at <= tx.now):
        refuse(tx, approval, pause.message)
    if pause:
        return True
    if repeat := repeat_limits.repeats_open_call(tx, approval, call):
        refuse(tx, approval, repeat)
        return True
    cap = _cap_on(tx.runtime, approval)
    return cap is not None and _count_executing(tx) >= cap


def _cap_on(runtime: Runtime, approval: Approval) -> int | None:
    return runtime.settings.approval_limits.executing if approval.mode == "independent" else None


def _proposals(status: str) -> sa.ColumnElement[bool]:
    column = rows.approvals.c
    return column.due_at.is_not(None) & (column.status == status) & (column.mode == "independent")


def _count_executing(tx: Transaction) -> int:
    """Under a lock that lasts until the commit, so that two claims cannot both see room."""
    counters.lock(tx.connection, "executing")
    return tx.connection.scalar(sa.select(sa.func.count()).where(_proposals("executing"))) or 0


def _start_next(runtime: Runtime) -> None:
    column = rows.approvals.c
    query = sa.select(column.id).where(_proposals("approved")).order_by(column.decided_at)
    with runtime.store.read() as connection:
        # Those that a pause holds may be first in line, so then all are tried.
        most = None if pauses.stored(connection) else runtime.settings.approval_limits.executing
        ids = list(connection.scalars(query.limit(most)))
    for id in ids:
        runtime.dispatch_action(id)


def _claim(tx: Transaction, approval: Approval, call: ActiveCall) -> None:
    # The receipts tell all only if every attempt has been atomic.
    if call.tool.atomic and not approval.may_have_run:
        approval.details["atomic"] = True
    else:
        approval.details.pop("atomic", None)
    approval.attempts += 1
    if call.tool.kind == "internal":
        call.run.record = tx.run(approval.run_id)
        tx.save(call.run.record)
        apply_internal(tx, call)
        results.save_call(tx, call.record)
        transitions.conclude(
            tx, approval, "failed" if call.record.status == "failed" else "succeeded"
        )
        return
    call.record.started_at = tx.now
    call.record.state["repeatable"] = call.tool.repeatable
    rows.calls.update(tx.connection, call.record)
    transitions.move(tx, approval, "executing", tx.now + tx.runtime.settings.lease_seconds)
    transitions.log(tx, approval, "action.started")


def apply_internal(tx: Transaction, call: ActiveCall) -> None:
    """An internal tool must raise `ToolError` before it writes anything, if at all."""
    record = call.record
    record.status, record.started_at = "open", tx.now
    try:
        value = call.tool.function(tx, call, **call.values)
    except ToolError as error:
        record.close("failed", str(error))
    else:
        if record.status == "open":
            record.close("succeeded", success(value).text)


def tend(tx: Transaction, approval: Approval) -> str | None:
    """For the sweeper, once it is due. Returns what was done."""
    if approval.status == "pending":
        transitions.settle(tx, approval, Outcome("expired", ""))
        return "approvals expired"
    if approval.status == "approved":
        transitions.release(tx, approval)
        return "jobs sent again"
    if approval.status != "executing":
        transitions.signal_again(tx, approval)
        return "signals sent again"
    if tx.runtime.leases.executes(approval):
        return None
    attempts.lapse(tx, approval, "The process that ran it stopped.")
    return "actions interrupted"
