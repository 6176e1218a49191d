"""Sub-agents. Each is a child run, so it is as durable, gated and budgeted as any other."""

import time
from collections.abc import Iterator

from flask_agora.features.delegation import children, waits
from flask_agora.features.delegation.tools import ORCHESTRATION, tools_of
from flask_agora.host.tools import Tool
from flask_agora.loop import stopping
from flask_agora.runs import results
from flask_agora.runs.active import ActiveRun
from flask_agora.runs.transaction import Transaction, change
from flask_agora.runs.views import interrupts
from flask_agora.runtime import Runtime
from flask_agora.store import rows
from flask_agora.values import events
from flask_agora.values.records import Run


class Delegation:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._tools: dict[str, list[Tool]] = {}

    @property
    def tool_names(self) -> list[str]:
        agents = self._runtime.declarations.agents
        return [*ORCHESTRATION, *(f"{verb}_{name}" for verb in ("ask", "start") for name in agents)]

    def tools(self, run: ActiveRun) -> list[Tool]:
        agent = run.agent
        if agent.name not in self._tools:
            self._tools[agent.name] = list(tools_of(agent, self._runtime.declarations.agents))
        return self._tools[agent.name]

    def transition(self, tx: Transaction, run: Run) -> None:
        if run.ended and run.state.get("delegated"):
            for child in children.unfinished(tx, run):
                stopping.request_cancel(tx, child, superseded=bool(run.state.get("superseded")))
        if run.parent_id and run.ended and run.status != "completed":
            _keep_actions(tx, run, tx.run(run.parent_id))
        if run.awaited:
            waits.child_changed(tx, run)
            for event in _announcements(run):
                tx.emit(run, event)
        elif run.parent_id:
            _report_detached(tx, run)

    def sweep(self) -> None:
        """End the waits whose time is up."""
        with self._runtime.store.read() as connection:
            due = rows.calls.where(connection, rows.calls.c.wake_at <= time.time())
            parents = [rows.runs.get(connection, call.run_id) for call in due]
        for parent in filter(None, parents):
            with change(self._runtime, parent.root_thread_id) as tx:
                waits.review_all(tx, tx.run(parent.id))


def _keep_actions(tx: Transaction, run: Run, parent: Run) -> None:
    """They reach the parent in its call's result, or if that is closed already, in a note."""
    if acted := children.acted(tx, run):
        run.state["acted"] = acted
        if run.awaited and parent.ended and not (parent.parent_id or tx.root.deleted_at):
            about = {"runId": run.id, "agent": run.agent, "status": run.status}
            results.post_note(tx, children.report(run), about)


def _announcements(run: Run) -> Iterator[events.Event]:
    """A wait is not among them: each reader marks it where the parent's stream closes."""
    if run.status == "running":
        yield {"type": "SUBAGENT_STARTED", "name": run.agent, **run.input["parent"]}
    elif run.status == "completed":
        yield {"type": "SUBAGENT_FINISHED", "result": run.text, "outcome": {"type": "success"}}
    elif run.ended:
        code = run.error_code or run.status
        yield {"type": "SUBAGENT_ERROR", "code": code, "message": children.report(run)}


def _report_detached(tx: Transaction, run: Run) -> None:
    about = {"runId": run.id, "agent": run.agent, "status": run.status}
    tx.emit(None, events.custom("agent", about))
    if run.status == "waiting":
        # Its own stream is not the user's, who must still see what it waits for.
        for wait in interrupts(tx.connection, run.id):
            name = "question" if wait["reason"] == "input_required" else "approval"
            tx.emit(None, events.custom(name, wait["metadata"]))
    elif run.ended and not tx.root.deleted_at:
        results.post_note(tx, children.report(run), about)
