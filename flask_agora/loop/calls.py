"""Works through the calls of a step, until all have results or the run must wait."""

import contextlib
import time

import sqlalchemy as sa

from flask_agora.budgets import budget
from flask_agora.governance import gate
from flask_agora.governance.approvals import transitions
from flask_agora.loop import stopping
from flask_agora.loop.actions import executor
from flask_agora.loop.invoke import Invocation, Outcome, timeout_of
from flask_agora.messages import estimate_tokens
from flask_agora.runs import lifecycle, results
from flask_agora.runs.active import ActiveCall, ActiveRun
from flask_agora.runs.transaction import Fenced, Transaction
from flask_agora.store import rows
from flask_agora.values.errors import Refusal, RunFailure, ToolError
from flask_agora.values.records import Call

Admitted = list[tuple[ActiveCall, gate.Requirement | None]]


def work_on_calls(run: ActiveRun) -> None:
    fresh = [call for call in run.calls if call.status == "open"]
    admitted = _admit(run, fresh)
    _read(run, [call for call, needs in admitted if not needs and call.tool.kind == "read"])
    with run.commit() as tx:
        for record in fresh:
            if record.closed:
                results.save_call(tx, record)
        for call, needs in admitted:
            if not call.record.closed:
                _start(tx, call, needs)
        approved = _advance(tx, run)
    for approval_id in approved:
        executor.execute(run.runtime, approval_id)


def _start(tx: Transaction, call: ActiveCall, needs: gate.Requirement | None) -> None:
    if needs:
        transitions.request(tx, call, needs)
    else:
        executor.apply_internal(tx, call)
    # Stored at once, since the next call may settle it: closing an agent ends a wait.
    results.save_call(tx, call.record)


def _admit(run: ActiveRun, fresh: list[Call]) -> Admitted:
    # Not those of the prompt: the tools may have changed while the model wrote.
    tools = gate.offered(run) if fresh else {}
    most = run.runtime.settings.limits.calls_per_step
    admitted = []
    for record in fresh:
        try:
            if record.position >= most:
                raise ToolError(f"Not run: a step may make at most {most} calls.")
            call, needs = gate.admit(run, record, tools, record.arguments)
            if needs:
                _require_loadable(run, call)
        except ToolError as refusal:
            record.close("denied", str(refusal))
            continue
        if call.tool.max_result:
            record.state["cap"] = call.tool.max_result
        admitted.append((call, needs))
    return admitted


def _require_loadable(run: ActiveRun, call: ActiveCall) -> None:
    """It will execute for the requester as the loader has them, not as code described them."""
    if not run.record.input.get("from_code"):
        return
    loaded = ActiveRun(run.runtime, run.record, run.thread)
    try:
        gate.permitted(loaded, call.name)
    except (ToolError, RunFailure):
        raise ToolError(
            "Not run: the app's loader does not know this user, or gives them no right to this "
            "tool, so it could not be executed."
        ) from None


def _read(run: ActiveRun, reads: list[ActiveCall]) -> None:
    """Run them side by side, each on a thread that can be left behind if it times out."""
    outcomes: dict[str, Outcome] = {}

    def work(call: ActiveCall) -> None:
        outcomes[call.record.id] = Invocation(call).run()
        run.bell.ring()

    started = time.monotonic()
    for call in reads:
        call.record.started_at, call.record.state["read"] = time.time(), True
        run.runtime.tasks.spawn(work, call, awaited=False)
    while reads:
        run.bell.wait(min(map(timeout_of, reads)) + started - time.monotonic())
        if run.stopped:
            raise Fenced
        for call in reads:
            if outcome := outcomes.get(call.record.id):
                call.record.close(outcome.status, outcome.text)
            elif time.monotonic() - started >= timeout_of(call):
                call.record.close("failed", f"The tool timed out after {timeout_of(call):g} s.")
        reads = [call for call in reads if not call.record.closed]


def _advance(tx: Transaction, run: ActiveRun) -> list[str]:
    """Close the step, or return the approvals to execute, or park.

    Others settle calls under the same lock, so nothing can slip in between this look and parking.
    """
    if not all(call.closed for call in run.calls):
        run.calls = results.step_calls(tx.connection, run.record)
    waiting = [call for call in run.calls if not call.closed]
    if not waiting:
        _close_step(tx, run)
        return []
    decided = [c.id for c in waiting if c.status == "approval" and "interrupt" not in c.state]
    found = [rows.approvals.get(tx.connection, id) for id in decided]
    if approved := [each.id for each in found if each and each.status == "approved"]:
        return approved
    for_person = all("interrupt" in c.state or c.status == "child_waiting" for c in waiting)
    lifecycle.park(tx, run.record, for_person=for_person)
    # Only a holder watches for a cancel from another process, and there is none from here on.
    if tx.connection.scalar(sa.select(rows.runs.c.cancel_at).where(rows.runs.c.id == run.id)):
        tx.after(stopping.cancel_now, run.runtime, run.record)
    return []


def _close_step(tx: Transaction, run: ActiveRun) -> None:
    message = results.close_step(tx, run.record, run.calls)
    run.add_message(tx, message)
    run.calls = []
    run.thread.context_tokens += estimate_tokens([message])
    if run.record.state.get("finished"):
        lifecycle.end(tx, run.record, "completed")
        return
    if not run.model_calls:  # Features have taken every step so far, and may take the next.
        return
    # Reserving here saves a transaction. If it cannot be done, the model step says why.
    with contextlib.suppress(Refusal):
        budget.reserve_for(tx, run.record, run.provider.model, run.thread.context_tokens)
