"""Holds a new request against the thread's earlier ones, so that a model cannot flood an inbox."""

from collections.abc import Sequence
from typing import NamedTuple

from flask_agora.records import Approval
from flask_agora.runs.active import ActiveCall
from flask_agora.runs.change import Change
from flask_agora.store import rows
from flask_agora.tools import REQUESTER

_REFUSED = ("rejected", "expired")
_STOP = "Do not try again now: tell the user."


class Review(NamedTuple):
    refusal: str | None = None
    """For the model."""
    replaced: Sequence[Approval] = ()


def review(tx: Change, call: ActiveCall, new: Approval, *, asks: bool) -> Review:
    limits = tx.runtime.settings.approval_limits
    earlier = _earlier(tx, call)
    pending = [each for each in earlier if each.status == "pending"]
    of_tool = [each for each in earlier if each.tool == new.tool]
    twins = {each.status: each for each in of_tool if each.arguments == new.arguments}
    if any(status in twins for status in _REFUSED):
        return Review(f"Not run: this very call has just been refused. {_STOP}")
    if not asks and "unknown" in twins:
        return Review(f"Not run: the outcome of the same call earlier is still unknown. {_STOP}")
    if (twin := twins.get("pending")) and twin.mode == "independent":
        return Review(f"Not proposed again: it is pending already, as proposal {twin.id}.")
    replaced = [each for each in pending if _replaces(call, new, each)]
    if asks and sum(each.status in _REFUSED for each in of_tool) >= limits.refusals:
        return Review(f"Not run: {new.tool} has been refused {limits.refusals} times. {_STOP}")
    if asks and len(pending) - len(replaced) >= limits.pending:
        return Review(f"Not run: {limits.pending} approvals are pending already. {_STOP}")
    return Review(replaced=replaced)


def _earlier(tx: Change, call: ActiveCall) -> list[Approval]:
    """The pending, the unknown, and the refusals that still count."""
    # The user's turn, so that a sub-agent that is asked again does not start afresh.
    turn = [call.run.record, *([tx.run(tx.root.active_run_id)] if tx.root.active_run_id else [])]
    turn_began = min(run.started_at or tx.now for run in turn)
    cooled = tx.now - tx.runtime.settings.approval_limits.cooldown
    column = rows.approvals.c
    recent = column.status.in_(_REFUSED) & (column.settled_at >= min(turn_began, cooled))
    is_open = column.status.in_(("pending", "unknown"))
    found = rows.approvals.where(tx.connection, column.thread_id == tx.root.id, is_open | recent)

    def counts(approval: Approval) -> bool:
        if approval.status not in _REFUSED or (approval.settled_at or 0) >= turn_began:
            return True
        # Users may change their own minds with their next message.
        return approval.status == "rejected" and approval.approver != REQUESTER

    return list(filter(counts, found))


def _replaces(call: ActiveCall, new: Approval, older: Approval) -> bool:
    names = call.tool.replaces
    if names is None or (older.tool, older.mode) != (new.tool, "independent"):
        return False
    return all(older.arguments.get(name) == new.arguments.get(name) for name in names)
