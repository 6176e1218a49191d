"""Runs a claimed action, and records what is known of how it ended."""

from __future__ import annotations

import logging
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from typing import TYPE_CHECKING

from pydantic_core import from_json

from flask_agora.governance.approvals import transitions
from flask_agora.loop.actions import receipts
from flask_agora.loop.actions.atomic import INTERRUPTED, AtomicInvocation
from flask_agora.loop.invoke import ActionInvocation, Invocation, Outcome, reviewed, timeout_of
from flask_agora.messages import Json
from flask_agora.runs.active import ActiveCall
from flask_agora.runs.transaction import Transaction, change
from flask_agora.store import rows
from flask_agora.store.database import UNAVAILABLE
from flask_agora.values.records import Approval

if TYPE_CHECKING:
    from flask_agora.runtime import Runtime

log = logging.getLogger(__name__)

MAX_ATTEMPTS = 3
"""Of a call that is safe to repeat."""
MAX_ATOMIC_ATTEMPTS = 6
_RECORD_SECONDS = 600
_LATE_CHARS = 2000


class _Race:
    """Between an action and its timeout. The side that asks first wins, however often it asks."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._winner: str | None = None

    def won_by(self, side: str) -> bool:
        with self._lock:
            self._winner = self._winner or side
            return self._winner == side


def run(runtime: Runtime, approval: Approval, call: ActiveCall) -> None:
    race, in_time = _Race(), Future[Outcome]()
    invocation = _invocation(approval, call, race)

    def work() -> None:
        with runtime.tasks.actions.member():
            outcome = invocation.run()
            if race.won_by("action"):
                in_time.set_result(outcome)
            elif not approval.atomic:
                _record(runtime, approval, outcome, call.metadata)

    with runtime.leases.executing(approval):
        runtime.tasks.spawn(work, awaited=False)
        with suppress(TimeoutError):
            in_time.result(timeout_of(call))
        if not race.won_by("timeout"):
            _finish(runtime, approval, in_time.result(), call)
            return
    if approval.atomic:
        # Having lost the race, it can no longer commit.
        _record(runtime, approval, Outcome("failed", "It timed out, and changed nothing."))
        return
    with change(runtime, approval.thread_id) as tx:
        if current := _same_attempt(tx, approval):
            lapse(tx, current, "It timed out.")


def _invocation(approval: Approval, call: ActiveCall, race: _Race) -> Invocation:
    if approval.atomic:
        return AtomicInvocation(call, approval, lambda: race.won_by("action"))
    if call.tool.kind == "action":
        return ActionInvocation(call, ran_before=approval.attempts > 1)
    return Invocation(call)


def _finish(runtime: Runtime, approval: Approval, outcome: Outcome, call: ActiveCall) -> None:
    if outcome.status == INTERRUPTED:
        _recover(runtime, approval, outcome.text)
        return
    _record(runtime, approval, outcome, call.metadata)
    if approval.atomic:
        clear_receipts(runtime)


def _same_attempt(tx: Transaction, claimed: Approval) -> Approval | None:
    approval = rows.approvals.get(tx.connection, claimed.id)
    is_same = approval and (approval.status, approval.attempts) == ("executing", claimed.attempts)
    return approval if is_same else None


def _record(
    runtime: Runtime, claimed: Approval, outcome: Outcome, metadata: Json | None = None
) -> None:
    """This result may not be had again, so a database that is down is waited for."""
    deadline = time.monotonic() + _RECORD_SECONDS
    while True:
        try:
            with change(runtime, claimed.thread_id) as tx:
                approval = rows.approvals.get(tx.connection, claimed.id)
                if approval and _still_counts(tx, approval, claimed, outcome):
                    transitions.settle(tx, approval, outcome, metadata)
                elif approval and not claimed.atomic:
                    late = {"status": outcome.status, "text": outcome.text[:_LATE_CHARS]}
                    transitions.log(tx, approval, "action.late_result", result=late)
            return
        except UNAVAILABLE:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.25)


def _still_counts(tx: Transaction, approval: Approval, claimed: Approval, outcome: Outcome) -> bool:
    """A late result never overrules an operator. Only success speaks for other attempts too."""
    if approval.status not in ("executing", "approved", "unknown"):
        return False
    if outcome.status == "succeeded":
        return True
    if approval.attempts != claimed.attempts or approval.status == outcome.status:
        return False
    if claimed.atomic:
        return approval.status == "executing" and not _is_revoked(tx, approval)
    # One that is to be tried again may yet succeed.
    return (approval.status, outcome.status) != ("approved", "unknown")


def _is_revoked(tx: Transaction, approval: Approval) -> bool:
    call = rows.calls.get(tx.connection, approval.id)
    return call is not None and call.state.get("revoked") == approval.attempts


def lapse(tx: Transaction, approval: Approval, why: str) -> None:
    """Its executor timed out or died. Only a call that is safe to repeat is tried again."""
    call = rows.calls.get(tx.connection, approval.id)
    assert call is not None
    if approval.atomic:
        call.state["revoked"] = approval.attempts
        rows.calls.update(tx.connection, call)
        approval.due_at = tx.now + tx.runtime.settings.lease_seconds
        rows.approvals.update(tx.connection, approval)
        tx.after(tx.runtime.tasks.spawn, _recover_lapsed, tx.runtime, approval, why)
    elif call.state.get("repeatable") and approval.attempts < MAX_ATTEMPTS:
        transitions.release(tx, approval)
    else:
        transitions.settle(tx, approval, Outcome("unknown", why))


def _recover_lapsed(runtime: Runtime, approval: Approval, why: str) -> None:
    # The lease keeps other processes from queueing behind a frozen executor's lock.
    with runtime.leases.executing(approval):
        _recover(runtime, approval, why)


def _recover(runtime: Runtime, claimed: Approval, why: str) -> None:
    """Settle an atomic action by its receipt, or have it run again."""
    try:
        receipt = receipts.close(runtime.app, claimed)
    except UNAVAILABLE as error:
        log.warning("The receipt of %s cannot be read yet: %r", claimed.id, error)
        return  # The lease lapses, and the sweeper tries again.
    if receipt is not None:
        _record(runtime, claimed, *_outcome_in(runtime, claimed, receipt))
        clear_receipts(runtime)
        return
    with change(runtime, claimed.thread_id) as tx:
        if (approval := _same_attempt(tx, claimed)) is None:
            return
        if approval.attempts < MAX_ATOMIC_ATTEMPTS:
            transitions.release(tx, approval)
        else:
            text = f"{why} It changed nothing, in {approval.attempts} attempts."
            transitions.settle(tx, approval, Outcome("failed", text))


def _outcome_in(runtime: Runtime, approval: Approval, receipt: Json) -> tuple[Outcome, Json]:
    """The receipt holds the result as it was before ``after_tool``."""
    tool = runtime.declarations.tools.get(approval.tool)
    if not (receipt and tool):
        return Outcome("succeeded", "Done."), {}
    outcome = Outcome("succeeded", receipt["text"])
    if receipt["is_json"]:
        with suppress(ValueError):  # It was too long to keep whole.
            outcome.value = from_json(outcome.text)
    run, record = runtime.activate_call(approval)
    call = ActiveCall(run, record, tool, approval.arguments)
    with suppress(Exception):  # Only hooks read the values, and one that fails withholds.
        call.restore(approval)
    call.metadata.update(receipt["metadata"])
    return reviewed(call, outcome), call.metadata


def clear_receipts(runtime: Runtime) -> None:
    # The next atomic action, or an erasure, clears what this misses.
    with suppress(*UNAVAILABLE):
        receipts.clear_results(runtime.app, runtime.store)
