"""The loop: read the run's state, do the next thing, commit.

Waiting is a return. Resuming after a wait and recovering after a crash are the same call.
"""

from __future__ import annotations

import logging
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from flask_agora import signals
from flask_agora.budgets import budget
from flask_agora.host.callbacks import plain_answer
from flask_agora.loop import prompt, stopping
from flask_agora.loop.calls import work_on_calls
from flask_agora.loop.steps import take_step
from flask_agora.runs import lifecycle, results
from flask_agora.runs.active import ActiveRun
from flask_agora.runs.globals import actor_var, run_var
from flask_agora.runs.transaction import Fenced, change
from flask_agora.store.database import UNAVAILABLE
from flask_agora.values import events
from flask_agora.values.errors import Refusal, RunFailure

if TYPE_CHECKING:
    from flask_agora.runtime import Runtime

log = logging.getLogger(__name__)

MAX_RECOVERIES = 3
_RETRY_SECONDS = 0.5


def resume(runtime: Runtime, root_thread_id: str, run_id: str) -> None:
    """Claim the run and drive it, if it needs a process. Harmless to call twice."""
    with change(runtime, root_thread_id) as tx:
        record = tx.run(run_id)
        if record.status != "running" or record.lease_until is None:
            return
        if record.holder and (record.lease_until > tx.now or runtime.leases.holder_of(record)):
            return
        if record.cancel_at:
            stopping.stop(tx, record, "cancelled")
            return
        if record.holder:
            if record.recoveries >= MAX_RECOVERIES:
                failure = RunFailure("recovery_failed", "The run was interrupted too many times.")
                stopping.stop(tx, record, "failed", failure)
                return
            record.recoveries += 1
            budget.settle_lost(tx, record)
            tx.emit(record, events.snapshot_marker(tx.thread(record.thread_id).last_seq))
        lifecycle.claim(tx, record)
        run = ActiveRun(runtime, record, tx.thread(record.thread_id))
        run.calls = results.step_calls(tx.connection, record)
    runtime.leases.hold(run)
    drive(run)


def drive(run: ActiveRun) -> None:
    """Work on a run that this process holds, until it ends or waits."""
    try:
        _drive(run)
    except UNAVAILABLE:
        log.exception("A database failed during run %s, which will be recovered.", run.id)
    else:
        return
    finally:
        run.runtime.leases.let_go(run)
        # What features keep here points back at the run, which would wait for the collector.
        run.scratch = {}
    _recover_soon(run)


def _drive(run: ActiveRun) -> None:
    try:
        _start(run)
        while run.record.holder:
            if run.calls:
                work_on_calls(run)
            else:
                take_step(run)
    except Fenced:
        log.info("Run %s was stopped, or went on in another process.", run.id)
    except UNAVAILABLE:
        raise
    except (RunFailure, Refusal) as error:
        if isinstance(error, budget.QuotaExceeded):
            error.announce(run.runtime, run.actor, run.id)
        _fail(run, RunFailure(error.code, error.message))
    except Exception:
        log.exception("Run %s failed.", run.id)
        _fail(run, RunFailure("internal_error", "The run failed. The server's log says why."))


def _recover_soon(run: ActiveRun) -> None:
    """After a deadlock or a lost connection. If the store is still down, the sweeper does it."""
    time.sleep(_RETRY_SECONDS)
    with suppress(*UNAVAILABLE), change(run.runtime, run.record.root_thread_id) as tx:
        record = tx.run(run.id)
        if record.epoch == run.epoch:
            record.lease_until = tx.now
            tx.save(record)
            tx.after(run.runtime.dispatch, record)


def _start(run: ActiveRun) -> None:
    run_var.set(run)
    actor_var.set(run.actor)
    if run.record.step == 0:
        signals.notify(signals.run_started, run.runtime.app, run=run.record)
        for hook in run.runtime.hooks["run_start"]:
            if plain_answer(hook, run) is False:
                raise RunFailure("run_refused", "A check on this run refused it.")
        prompt.add_context(run)


def _fail(run: ActiveRun, failure: RunFailure) -> None:
    # The record in memory may hold changes that were rolled back, so the stored one is used.
    with change(run.runtime, run.record.root_thread_id) as tx:
        record = tx.run(run.id)
        if record.epoch == run.epoch:
            stopping.stop(tx, record, "failed", failure)
