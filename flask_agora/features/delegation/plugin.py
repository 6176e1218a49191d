"""Sub-agents. Each is a child run, so it is as durable, gated and budgeted as any other."""

from collections.abc import Iterator

from flask_agora.features.delegation import awaiting, children
from flask_agora.features.delegation.state import ChildInput, ChildState
from flask_agora.features.delegation.tools import ORCHESTRATION, tools_of
from flask_agora.host.declarations import Declarations
from flask_agora.host.tools import Tool
from flask_agora.loop.stopping import Stopper
from flask_agora.runs import results, waits
from flask_agora.runs.active import ActiveRun
from flask_agora.runs.hook_protocols import AddsTools, OnTransition
from flask_agora.runs.jobs import Jobs
from flask_agora.runs.state import Progress, is_awaited
from flask_agora.runs.transaction import Transaction, Transactions
from flask_agora.runs.views import stop_metadata
from flask_agora.store import rows
from flask_agora.store.database import Store
from flask_agora.values import events
from flask_agora.values.records import Run


class Delegation(AddsTools, OnTransition):
    def __init__(
        self,
        declarations: Declarations,
        store: Store,
        transactions: Transactions,
        jobs: Jobs,
        stopper: Stopper,
    ) -> None:
        self._declarations, self._store = declarations, store
        self._transactions, self._stopper = transactions, stopper
        jobs.handle(awaiting.END_WAIT, self._end_wait)
        self._tools: dict[str, list[Tool]] = {}

    def tool_names(self) -> list[str]:
        agents = self._declarations.agents
        return [*ORCHESTRATION, *(f"{verb}_{name}" for verb in ("ask", "start") for name in agents)]

    def tools(self, run: ActiveRun) -> list[Tool]:
        agent = run.agent
        if agent.name not in self._tools:
            self._tools[agent.name] = list(
                tools_of(agent, self._declarations.agents, self._stopper)
            )
        return self._tools[agent.name]

    def transition(self, tx: Transaction, run: Run) -> None:
        if run.ended and Progress(run).has_children:
            for child in children.unfinished(tx, run):
                self._stopper.request_cancel(tx, child, superseded=Progress(run).superseded)
        if run.parent_id and run.ended and Progress(run).stop_reason != "end":
            _keep_actions(tx, run, tx.run(run.parent_id))
        if is_awaited(run):
            awaiting.child_changed(tx, run)
            for event in _announcements(run):
                tx.emit(run, event)
        elif run.parent_id:
            _report_detached(tx, run)

    def _end_wait(self, run_id: str) -> None:
        with self._store.read() as connection:
            parent = rows.runs.get(connection, run_id)
        if parent:
            with self._transactions.begin(parent.root_thread_id) as tx:
                awaiting.review_all(tx, tx.run(run_id))


def _keep_actions(tx: Transaction, run: Run, parent: Run) -> None:
    """Report a child's actions to its parent: in the call's result, or else in a note."""
    if acted := children.acted(tx, run):
        ChildState(run).acted = acted
        if is_awaited(run) and parent.ended and not (parent.parent_id or tx.root.deleted_at):
            about = {"runId": run.id, "agent": run.agent, "status": run.status}
            results.post_note(tx, children.report(run), about)


def _announcements(run: Run) -> Iterator[events.Event]:
    """A child's status events.

    Waits are left out: readers mark them as the parent's stream ends.
    """
    closing = {"metadata": stop_metadata(run)}
    if run.status == "running":
        yield {"type": "SUBAGENT_STARTED", "name": run.agent, **ChildInput(run).parent}
    elif run.status == "completed":
        outcome = {"type": "success"}
        yield {"type": "SUBAGENT_FINISHED", "result": run.text, "outcome": outcome, **closing}
    elif run.ended:
        code = run.error_code or run.status
        yield {"type": "SUBAGENT_ERROR", "code": code, "message": children.report(run), **closing}


def _report_detached(tx: Transaction, run: Run) -> None:
    about = {"runId": run.id, "agent": run.agent, "status": run.status}
    tx.emit(None, events.custom("agent", about))
    if run.status == "waiting":
        # The user does not read this run's stream, but must still see what it waits for.
        for kind, interrupt in waits.on_people(tx.connection, run.id):
            tx.emit(None, events.custom(kind, interrupt["metadata"]))
    elif run.ended and not tx.root.deleted_at:
        results.post_note(tx, children.report(run), about)
