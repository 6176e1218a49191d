"""Starts child runs, within the bounds on cycles, depth and number."""

from flask_agora.features.delegation.state import ChildInput, Children, ChildState
from flask_agora.host.identity import Requester
from flask_agora.messages import new_id, text_part
from flask_agora.runs import lifecycle
from flask_agora.runs.active_call import ActiveCall
from flask_agora.runs.state import Lineage, Progress, SendInput, is_awaited, stream_of
from flask_agora.runs.stop_reasons import CUT_SHORT
from flask_agora.runs.transaction import Transaction
from flask_agora.runs.views import approvals_of
from flask_agora.store import rows
from flask_agora.values.errors import ToolError
from flask_agora.values.records import Run, Thread

_RESULT_CHARS = 500


def start(
    tx: Transaction,
    call: ActiveCall,
    agent: str,
    task: str,
    *,
    thread_id: str | None = None,
    detached: bool = False,
) -> Run:
    """A run of ``agent`` for the same requester, in a new thread unless one is named."""
    parent = call.run.record
    chain = [*(Lineage(parent).chain or [parent.agent]), agent]
    _check(tx, call, chain, task)
    if thread_id is None:
        thread = Thread(**parent.scope, root_id=tx.root.id, hidden=True, agent=agent)
        tx.add_thread(thread)
        thread_id = thread.id
    child = Run(
        **parent.scope,
        thread_id=thread_id,
        root_thread_id=tx.root.id,
        parent_id=parent.id,
        agent=agent,
        persona=call.run.declarations.agents[agent].default_persona,
        background=detached,
        input=Requester(parent).stored(),
    )
    SendInput(child).page_context = SendInput(parent).page_context
    Progress(child).message = {"id": new_id(), "parts": [text_part(task)]}
    Lineage(child).chain, ChildInput(child).parent = chain, {"parentToolCallId": call.id}
    if not detached:
        Lineage(child).stream = stream_of(parent)
        if is_awaited(parent):
            ChildInput(child).parent["parentSubagentRunId"] = parent.id
    call.metadata["childRunId"] = child.id
    lifecycle.enqueue(tx, child)
    return child


def _check(tx: Transaction, call: ActiveCall, chain: list[str], task: str) -> None:
    limits, agent = tx.settings.limits, chain[-1]
    if not call.run.declarations.agents[agent].admits(call.run.actor):
        raise ToolError(f"This user may not use the agent {agent}.")
    if not 0 < len(task.strip()) <= limits.message_chars:
        raise ToolError(f"A task must have 1 to {limits.message_chars:,} characters.")
    if agent in chain[:-1]:
        raise ToolError(f"That would be a cycle: {' → '.join(chain)}. Do the work yourself.")
    if len(chain) - 1 > limits.delegation_depth:
        raise ToolError(
            f"Work may be handed on at most {limits.delegation_depth} levels deep. Do it yourself."
        )
    # Counted on the user's thread, so that it bounds the whole tree and not each level of it.
    turn, count = Children(tx.root).started or (0, 0)
    count = count + 1 if turn == tx.root.runs else 1
    if count > limits.children:
        raise ToolError(
            f"A turn may hand out at most {limits.children} tasks. Do the rest yourself."
        )
    Children(tx.root).started = (tx.root.runs, count)


def unfinished(tx: Transaction, parent: Run) -> list[Run]:
    """The run's unfinished awaited children, queued ones first so that a stop starts none."""
    column = rows.runs.c
    found = tx.runs(column.parent_id == parent.id, column.ended_at.is_(None))
    live = [run for run in found if is_awaited(run) and not run.ended]
    return sorted(live, key=lambda run: run.status != "queued")


def acted(tx: Transaction, child: Run) -> str:
    """The actions of a child that gave no answer, so that its parent does not repeat them."""
    lines = [
        f"{each.tool} ({each.status}) {str(each.result or '')[:_RESULT_CHARS]}".strip()
        for each in approvals_of(tx.connection, child)
        if each.status in ("pending", "executing", "succeeded", "unknown")
    ]
    return "\n".join(["Its actions so far:", *lines]) if lines else ""


def report(child: Run) -> str:
    return f"{_ending(child)} {ChildState(child).acted}".strip()


def _ending(child: Run) -> str:
    if why := CUT_SHORT.get(Progress(child).stop_reason):
        return f"{child.text}\n[The agent {child.agent} may not have finished. {why}]".strip()
    if child.status == "completed":
        return child.text or f"The agent {child.agent} finished with no answer."
    if child.status == "failed":
        return f"The agent {child.agent} failed: {child.error_message}"
    if child.status == "cancelled":
        return f"The agent {child.agent} was stopped before it finished."
    return f"The agent {child.agent} has not finished yet."
