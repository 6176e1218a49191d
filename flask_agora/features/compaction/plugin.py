"""Keeps a thread within the model's window. The stored transcript is never changed."""

import math
from typing import ClassVar

from flask_agora.features.compaction import summaries
from flask_agora.features.compaction.history import History
from flask_agora.messages import estimate_tokens
from flask_agora.providers.base import ModelRequest
from flask_agora.runs.active import ActiveRun
from flask_agora.runs.transaction import Transaction
from flask_agora.runtime import Runtime
from flask_agora.store import rows
from flask_agora.values.records import Run, Thread

_MICRO_KEEPS = 0.5
_RETRIES = 3
"""Of one step, after "prompt too long"."""
_SMALLEST_WINDOW = 4096


class Compactor:
    # The other features work on the messages that this one chooses.
    priorities: ClassVar = {"prompt": 1000}

    def __init__(self, runtime: Runtime) -> None:
        assert runtime.settings.compaction
        self._runtime, self._settings = runtime, runtime.settings.compaction
        self._triggers: dict[tuple[str, str | None], float] = {}
        """By agent and model. An agent that calls no model has none, and needs no summary."""

    def prompt(self, run: ActiveRun, request: ModelRequest) -> None:
        history, settings = self._history(run), self._settings
        if history.summary.through:
            request.messages = history.view()
        while self._make_room(history, history.size(request.messages), len(request.messages)):
            request.messages = history.view()
            # Only a job's summary, which was waited for, can have left too much.
            if history.size(request.messages) < settings.full_at * history.window:
                break

    def prompt_too_long(self, run: ActiveRun, request: ModelRequest) -> bool:
        key = f"too long at step {run.record.step}"
        run.scratch[key] = refusals = run.scratch.get(key, 0) + 1
        history = self._history(run)
        # The window is smaller than was thought, which the run's later steps should know.
        refused = max(history.size(history.view()), _SMALLEST_WINDOW)
        history.window = min(history.window, refused)
        keep = estimate_tokens(history.recent()) * self._settings.keep
        return refusals <= _RETRIES and history.shrink(keep, must=True)

    def transition(self, tx: Transaction, run: Run) -> None:
        trigger = self._triggers.get((run.agent, run.model))
        if not (run.ended and trigger and self._settings.summarize):
            return
        thread = tx.thread(run.thread_id)
        if thread.root_id or thread.deleted_at:
            return
        count, after = thread.last_seq - thread.history_from, thread.history_from
        is_due = self._is_over(thread.context_tokens, count, trigger)
        if is_due and summaries.open_stretch(self._runtime, tx.connection, run, after):
            tx.after(self._runtime.jobs.enqueue, summarize_thread, thread.id)

    def fork(self, tx: Transaction, thread: Thread, copy: Thread) -> None:
        if thread.history_from:
            summaries.copy(tx, thread, copy)

    def sweep(self) -> None:
        for thread_id in summaries.overdue(self._runtime):
            self._runtime.jobs.enqueue(summarize_thread, thread_id)

    def _history(self, run: ActiveRun) -> History:
        history: History | None = run.scratch.get("history")
        if history is None:
            history = run.scratch["history"] = History(run, self._settings)
            self._triggers[run.record.agent, run.record.model] = history.trigger
        return history

    def _is_over(self, tokens: int, count: int, trigger: float) -> bool:
        settings = self._settings
        return count > (settings.max_messages or math.inf) or (
            tokens > trigger and count >= settings.min_messages
        )

    def _make_room(self, history: History, size: int, count: int) -> bool:
        settings = self._settings
        if size >= settings.full_at * history.window:
            return history.shrink(history.trigger * settings.keep, must=True)
        if not settings.summarize and self._is_over(size, count, history.trigger):
            return history.shrink_to_keep()
        if size >= settings.micro_at * history.window:
            return history.shrink(history.window * _MICRO_KEEPS)
        return False


def summarize_thread(runtime: Runtime, thread_id: str) -> None:
    """The job. It does nothing unless a summary is wanted and nobody is making it."""
    with runtime.store.read() as connection:
        thread = rows.threads.get(connection, thread_id)
        run_id = thread and summaries.wanted_by(connection, thread)
        record = rows.runs.get(connection, run_id) if run_id else None
    if not (thread and record):
        return
    try:
        # A run that is still going makes its own summary, if it needs one.
        if record.ended and not thread.deleted_at and (settings := runtime.settings.compaction):
            History(ActiveRun(runtime, record, thread), settings).shrink_to_keep()
    finally:
        summaries.give_up(runtime, thread)
