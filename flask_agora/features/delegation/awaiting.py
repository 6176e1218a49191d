"""A call that waits for child runs. Its run is parked meanwhile, and holds nothing."""

import json
from dataclasses import replace

from flask_agora.features.delegation.children import report
from flask_agora.features.delegation.state import Awaited
from flask_agora.runs import lifecycle, results, waits
from flask_agora.runs.outbox import Job
from flask_agora.runs.transaction import Transaction
from flask_agora.runs.waits import Wait
from flask_agora.values.records import Call, Run

SOLE = ""
"""The name of a group of one run whose answer is the call's whole result."""


END_WAIT = Job("delegation.end_wait", "inline", "waits ended")


def begin(
    tx: Transaction,
    call: Call,
    groups: dict[str, list[str]],
    *,
    for_any: bool = False,
    seconds: float | None = None,
) -> None:
    """Wait until all, or any, of these groups of runs have ended."""
    Awaited(call).groups, Awaited(call).for_any = groups, for_any
    runs = [id for ids in groups.values() for id in ids]
    wait = Wait("child", runs=runs, until=seconds and tx.now + seconds)
    _review(tx, call, wait)
    if wait.until and not call.closed:
        tx.schedule(END_WAIT, call.run_id, at=wait.until)


def child_changed(tx: Transaction, child: Run) -> None:
    if child.parent_id:
        review_all(tx, tx.run(child.parent_id))


def review_all(tx: Transaction, parent: Run) -> None:
    for call in results.step_calls(tx.connection, parent):
        if (wait := waits.of(call)) is None or wait.kind != "child":
            continue
        _review(tx, call, wait)
        if (now := waits.of(call)) != wait:
            results.save_call(tx, call)
            # A running parent must check again too: it may now be waiting only for people.
            if not (now and now.for_person) or parent.status == "running":
                lifecycle.wake(tx, parent)


def _review(tx: Transaction, call: Call, wait: Wait) -> None:
    awaited = Awaited(call)
    groups = {name: [tx.run(id) for id in ids] for name, ids in (awaited.groups or {}).items()}
    done = [all(run.ended for run in runs) for runs in groups.values()]
    timed_out = wait.until is not None and wait.until <= tx.now
    statuses = {run.status for runs in groups.values() for run in runs}
    if timed_out or (any(done) if awaited.for_any else all(done)):
        _close(call, groups)
    else:
        for_person = "waiting" in statuses and "running" not in statuses
        waits.begin(call, replace(wait, runs_wait_for_person=for_person))


def _close(call: Call, groups: dict[str, list[Run]]) -> None:
    if SOLE in groups:
        [child] = groups[SOLE]
        call.close("succeeded" if child.status == "completed" else "failed", report(child))
        return
    answers = {
        name: [{"status": run.status, "answer": report(run)} for run in runs]
        for name, runs in groups.items()
    }
    call.close("succeeded", json.dumps(answers, ensure_ascii=False))
