"""A run's moves from one status to the next. Each happens inside a `Transaction`."""

from flask_agora import signals
from flask_agora.budgets import budget
from flask_agora.messages import Message
from flask_agora.runs.transaction import Transaction
from flask_agora.runs.views import closing_event, message_views
from flask_agora.store import rows
from flask_agora.values import events
from flask_agora.values.errors import RunFailure
from flask_agora.values.records import Run


def begin(tx: Transaction, run: Run) -> Message | None:
    """Give a queued run its thread, and move its message into the transcript."""
    thread = tx.thread(run.thread_id)
    thread.active_run_id = run.id
    run.started_at = tx.now
    message = None
    if sent := run.state.pop("message", None):
        message = Message("user", run_id=run.id, **sent)
        tx.add_message(thread, message)
        if not run.awaited:
            [view] = message_views([message])
            tx.emit(run, events.custom("message", view), thread_only=True)
    _open(tx, run)
    return message


def enqueue(tx: Transaction, run: Run) -> None:
    """Store a new run, and start it in the background unless its thread is busy."""
    tx.add_run(run)
    if run.parent_id:
        tx.signal(signals.run_delegated, run=run)
    thread = tx.thread(run.thread_id)
    if thread.active_run_id:
        thread.queued += 1
    else:
        begin(tx, run)
        offer(tx, run)


def offer(tx: Transaction, run: Run) -> None:
    """Ask for a process to claim it. If none has when the lease ends, the sweeper asks again."""
    run.holder, run.lease_until = None, tx.now + tx.runtime.settings.lease_seconds
    tx.save(run)
    tx.after(tx.runtime.dispatch, run)


def claim(tx: Transaction, run: Run) -> None:
    run.epoch += 1
    run.holder, run.lease_until = tx.runtime.id, tx.now + tx.runtime.settings.lease_seconds
    tx.save(run)


def wake(tx: Transaction, run: Run) -> None:
    """Something that it waits for has changed. A holder sees that by itself, before it parks."""
    if run.status == "waiting":
        _open(tx, run)
        tx.signal(signals.run_resumed, run=run)
    if run.status == "running" and run.lease_until is None:
        offer(tx, run)


def park(tx: Transaction, run: Run, *, for_person: bool) -> None:
    """Let go until woken. Its stream stays open unless it is a person that it waits for."""
    _let_go(tx, run)
    if for_person:
        run.status = "waiting"
        _close(tx, run)
        tx.signal(signals.run_waiting, run=run)


def end(tx: Transaction, run: Run, status: str, failure: RunFailure | None = None) -> None:
    """End a run that has no open call, and start the next one of its thread."""
    thread = tx.thread(run.thread_id)
    if run.status == "queued":
        thread.queued -= 1
    run.status, run.ended_at = status, tx.now
    if failure:
        run.error_code, run.error_message = failure.code, failure.message
    _let_go(tx, run)
    _close(tx, run)
    tx.after(_tell_of_end, tx, run)
    if thread.active_run_id == run.id:
        thread.active_run_id = None
        if thread.queued and (waiting := queued_runs(tx, thread.id)):
            thread.queued -= 1
            begin(tx, waiting[0])
            offer(tx, waiting[0])


def queued_runs(tx: Transaction, thread_id: str) -> list[Run]:
    column = rows.runs.c
    found = tx.runs(column.thread_id == thread_id, column.status == "queued")
    return [run for run in found if run.status == "queued"]


def _let_go(tx: Transaction, run: Run) -> None:
    budget.release(tx, run)
    run.epoch += 1
    run.holder = run.lease_until = None
    tx.save(run)


def _open(tx: Transaction, run: Run) -> None:
    run.status = "running"
    run.segment += 1
    tx.save(run)
    if not run.awaited:
        tx.emit(run, events.run_started(run.thread_id, run.id), run.segment)
    _tell_of_transition(tx, run)


def _close(tx: Transaction, run: Run) -> None:
    if not run.awaited:
        tx.emit(run, closing_event(tx.connection, run), run.segment)
    _tell_of_transition(tx, run)


def _tell_of_transition(tx: Transaction, run: Run) -> None:
    for hook in tx.runtime.hooks["transition"]:
        hook(tx, run)


def _tell_of_end(tx: Transaction, run: Run) -> None:
    runtime = tx.runtime
    if runtime.hooks["run_end"]:
        runtime.hooks.observe("run_end", runtime.activate(run, tx.thread(run.thread_id)))
    signals.notify(signals.run_ended, runtime.app, run=run)
