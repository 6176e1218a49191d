"""Executes an approved call, once: check it again, claim it, run it, record the outcome."""

from __future__ import annotations

import threading
import time
from typing import TYPE_CHECKING

import sqlalchemy as sa

from flask_agora.errors import RunFailure, ToolError
from flask_agora.records import Approval
from flask_agora.runs import results
from flask_agora.runs.active import ActiveCall
from flask_agora.runs.change import Change, change
from flask_agora.runs.governance import approvals, gate, pauses
from flask_agora.runs.invoke import Outcome, invoke, success, timeout_of
from flask_agora.store import rows
from flask_agora.store.database import UNAVAILABLE
from flask_agora.store.tables.core import counters
from flask_agora.tasks import Bell

if TYPE_CHECKING:
    from flask_agora.runs.runtime import Runtime

MAX_ATTEMPTS = 3
"""Of a call that is safe to repeat."""
_RECORD_SECONDS = 600
_LATE_CHARS = 2000


def execute(runtime: Runtime, approval_id: str) -> None:
    """Harmless to call twice, from anywhere: only one claim succeeds."""
    with runtime.store.read() as connection:
        seen = rows.approvals.get(connection, approval_id)
    if seen is None or seen.status != "approved":
        return
    try:
        call, refusal = _check_again(runtime, seen), ""
    except (ToolError, RunFailure) as error:
        call, refusal = None, str(error)
    with change(runtime, seen.thread_id) as tx:
        approval = rows.approvals.get(tx.connection, approval_id)
        if approval is None or (approval.status, approval.attempts) != ("approved", seen.attempts):
            return
        if call is None:
            refuse(tx, approval, refusal)
        elif not _held_back(tx, approval, call):
            _claim(tx, approval, call)
    if call and approval.status == "executing":
        _run(runtime, approval, call)
    if approval.status != "approved" and _cap_on(runtime, approval):
        _start_next(runtime)


def _check_again(runtime: Runtime, approval: Approval) -> ActiveCall:
    """The whole gate, with the requester's rights, the tool and the policy as they are now."""
    run, record = runtime.activate_call(approval)
    tool = gate.offered(run).get(approval.tool)
    if tool is None or not run.agent.admits(run.actor):
        raise ToolError("The tool was removed, or the requester may no longer use it.")
    if tool.fingerprint != approval.fingerprint:
        raise ToolError("The tool's parameters have changed since it was proposed.")
    call, needs = gate.readmit(run, record, tool, approval.arguments)
    if needs and not needs.is_met_by(approval.approver, by_person=bool(approval.decided_by)):
        who = " or ".join(sorted(needs.roles)) or "the user"
        raise ToolError(f"It now needs approval by {who}, which it does not have.")
    return call


def refuse(tx: Change, approval: Approval, why: str) -> None:
    # An earlier attempt may have taken effect.
    status = "unknown" if approval.attempts else "failed"
    approvals.settle(tx, approval, Outcome(status, f"Not run. {why.removeprefix('Not run. ')}"))


def _held_back(tx: Change, approval: Approval, call: ActiveCall) -> bool:
    """A proposal that is held stays approved, and the sweeper sends it again."""
    pause = pauses.stopping_run(pauses.stored(tx.connection), call.run.record, approval.tool)
    if pause and (not call.record.closed or approval.expires_at <= tx.now):
        refuse(tx, approval, pause.message)
    if pause:
        return True
    cap = _cap_on(tx.runtime, approval)
    return cap is not None and _count_executing(tx) >= cap


def _cap_on(runtime: Runtime, approval: Approval) -> int | None:
    return runtime.settings.approval_limits.executing if approval.mode == "independent" else None


def _proposals(status: str) -> sa.ColumnElement[bool]:
    column = rows.approvals.c
    return column.due_at.is_not(None) & (column.status == status) & (column.mode == "independent")


def _count_executing(tx: Change) -> int:
    """Under a lock that lasts until the commit, so that two claims cannot both see room."""
    lock = {"name": "executing", "value": 0}
    tx.connection.execute(tx.runtime.store.insert_missing(counters), lock)
    tx.connection.execute(counters.update().where(counters.c.name == lock["name"]).values(value=0))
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


def _claim(tx: Change, approval: Approval, call: ActiveCall) -> None:
    approval.attempts += 1
    if call.tool.kind == "internal":
        call.run.record = tx.run(approval.run_id)
        tx.save(call.run.record)
        apply_internal(tx, call)
        results.save_call(tx, call.record)
        approvals.conclude(
            tx, approval, "failed" if call.record.status == "failed" else "succeeded"
        )
        return
    call.record.started_at = tx.now
    call.record.state["repeatable"] = call.tool.repeatable
    rows.calls.update(tx.connection, call.record)
    approvals.move(tx, approval, "executing", tx.now + tx.runtime.settings.lease_seconds)
    approvals.log(tx, approval, "action.started")


def apply_internal(tx: Change, call: ActiveCall) -> None:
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


def _run(runtime: Runtime, approval: Approval, call: ActiveCall) -> None:
    done = Bell()
    outcomes: list[Outcome] = []
    # Taken by the tool if it ends in time, else by the waiter. A late tool records its own result.
    in_time = threading.Lock()

    def work() -> None:
        outcomes.append(invoke(call))
        if in_time.acquire(blocking=False):
            done.ring()
        else:
            _record(runtime, approval, outcomes[0], call)

    with runtime.leases.executing(approval):
        runtime.tasks.spawn(work, awaited=False)
        if done.wait(timeout_of(call)) or not in_time.acquire(blocking=False):
            _record(runtime, approval, outcomes[0], call)
            return
    with change(runtime, approval.thread_id) as tx:
        current = rows.approvals.get(tx.connection, approval.id)
        if current and (current.status, current.attempts) == ("executing", approval.attempts):
            lapse(tx, current, "It timed out.")


def _record(runtime: Runtime, claimed: Approval, outcome: Outcome, call: ActiveCall) -> None:
    """This result cannot be had again, so a database that is down is waited for."""
    deadline = time.monotonic() + _RECORD_SECONDS
    while True:
        try:
            with change(runtime, claimed.thread_id) as tx:
                approval = rows.approvals.get(tx.connection, claimed.id)
                if approval and _still_counts(approval, claimed, outcome):
                    approvals.settle(tx, approval, outcome, call.metadata)
                elif approval:
                    late = {"status": outcome.status, "text": outcome.text[:_LATE_CHARS]}
                    approvals.log(tx, approval, "action.late_result", result=late)
            return
        except UNAVAILABLE:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.25)


def _still_counts(approval: Approval, claimed: Approval, outcome: Outcome) -> bool:
    """A late result settles an `unknown`, but never overrules an operator or a later attempt."""
    if approval.attempts != claimed.attempts:
        return False
    return approval.status in ("executing", "approved", "unknown") and (
        approval.status != outcome.status
    )


def lapse(tx: Change, approval: Approval, why: str) -> None:
    """Its executor timed out or died. Only a call that is safe to repeat is tried again."""
    call = rows.calls.get(tx.connection, approval.id)
    if call and call.state.get("repeatable") and approval.attempts < MAX_ATTEMPTS:
        approvals.release(tx, approval)
    else:
        approvals.settle(tx, approval, Outcome("unknown", why))


def tend(tx: Change, approval: Approval) -> str | None:
    """For the sweeper, once it is due. Returns what was done."""
    if approval.status == "pending":
        approvals.settle(tx, approval, Outcome("expired", ""))
        return "approvals expired"
    if approval.status == "approved":
        approvals.release(tx, approval)
        return "jobs sent again"
    if approval.status != "executing":
        approvals.signal_again(tx, approval)
        return "signals sent again"
    if tx.runtime.leases.executes(approval):
        return None
    lapse(tx, approval, "The process that ran it stopped.")
    return "actions interrupted"
