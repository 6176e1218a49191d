"""A call that waits for child runs. Its run is parked meanwhile, and holds nothing."""

import json

from flask_agora.features.delegation.children import report
from flask_agora.runs import lifecycle, results
from flask_agora.runs.transaction import Transaction
from flask_agora.values.records import Call, Run

SOLE = ""
"""The name of a group of one run whose answer is the call's whole result."""


def begin(
    tx: Transaction, call: Call, groups: dict[str, list[str]], *, for_any: bool = False
) -> None:
    """Wait until all, or any, of these groups of runs have ended."""
    call.state |= {"groups": groups, "for_any": for_any}
    call.state["waits_on"] = [id for ids in groups.values() for id in ids]
    _review(tx, call)


def child_changed(tx: Transaction, child: Run) -> None:
    if child.parent_id:
        review_all(tx, tx.run(child.parent_id))


def review_all(tx: Transaction, parent: Run) -> None:
    for call in results.step_calls(tx.connection, parent):
        if call.closed or "groups" not in call.state:
            continue
        before = call.status
        _review(tx, call)
        if call.status != before:
            results.save_call(tx, call)
            # A running parent must look again too: it may have only people left to wait for.
            if call.status != "child_waiting" or parent.status == "running":
                lifecycle.wake(tx, parent)


def _review(tx: Transaction, call: Call) -> None:
    groups = {name: [tx.run(id) for id in ids] for name, ids in call.state["groups"].items()}
    done = [all(run.ended for run in runs) for runs in groups.values()]
    timed_out = call.wake_at is not None and call.wake_at <= tx.now
    statuses = {run.status for runs in groups.values() for run in runs}
    if timed_out or (any(done) if call.state["for_any"] else all(done)):
        _close(call, groups)
    elif "waiting" in statuses and "running" not in statuses:
        call.status = "child_waiting"
    else:
        call.status = "child"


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
