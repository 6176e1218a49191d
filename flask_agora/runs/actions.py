"""Executes an approved call, once: check it again, claim it, run it, record the outcome."""

from __future__ import annotations

import copy
import threading
import time
from typing import TYPE_CHECKING

from flask_agora.errors import RunFailure, ToolError
from flask_agora.records import Approval
from flask_agora.runs import approvals, gate, results
from flask_agora.runs.active import ActiveCall
from flask_agora.runs.change import Change, change
from flask_agora.runs.invoke import Outcome, invoke, success, timeout_of
from flask_agora.store import rows
from flask_agora.store.database import UNAVAILABLE
from flask_agora.tasks import Bell

if TYPE_CHECKING:
    from flask_agora.runs.runtime import Runtime

MAX_ATTEMPTS = 3
"""Of a call that is safe to repeat."""
_RECORD_SECONDS = 600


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
            # An earlier attempt may have taken effect.
            status = "unknown" if approval.attempts else "failed"
            approvals.settle(tx, approval, Outcome(status, f"Not run. {refusal}"))
            return
        if call.tool.kind == "internal":
            _apply_internal(tx, approval, call)
            return
        approval.attempts += 1
        call.record.started_at = tx.now
        call.record.state["repeatable"] = call.tool.repeatable
        rows.calls.update(tx.connection, call.record)
        approvals.move(tx, approval, "executing", tx.now + runtime.settings.lease_seconds)
    _run(runtime, approval, call)


def _check_again(runtime: Runtime, approval: Approval) -> ActiveCall:
    """The whole gate, with the requester's rights and the tool as they are now."""
    run, record = runtime.activate_call(approval)
    tools = gate.offered(run)
    tool = tools.get(approval.tool)
    if tool is None:
        raise ToolError("The tool was removed, or the requester may no longer use it.")
    if tool.fingerprint != approval.fingerprint:
        raise ToolError("The tool's parameters have changed since it was proposed.")
    call, _ = gate.admit(run, record, tools, copy.deepcopy(approval.arguments))
    # Hooks may still refuse, but what runs is what was approved.
    call.values, call.arguments = tool.arguments.validate(approval.arguments)
    if call.arguments != approval.arguments:
        raise ToolError("The approved arguments no longer mean what they did.")
    return call


def _apply_internal(tx: Change, approval: Approval, call: ActiveCall) -> None:
    approval.settled_at = tx.now
    approvals.move(tx, approval, "succeeded")
    call.run.record = tx.run(approval.run_id)
    tx.save(call.run.record)
    apply_internal(tx, call)
    results.save_call(tx, call.record)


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
