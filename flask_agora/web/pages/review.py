"""An approval's own page, with what a decider needs to judge it."""

import sqlalchemy as sa
from flask import Response, request

from flask_agora.governance import audit
from flask_agora.governance.approvals.deciders import is_requester
from flask_agora.governance.approvals.reading import read_each
from flask_agora.messages import Message
from flask_agora.routing.htmx import wants_fragment
from flask_agora.routing.rendering import html_response, page, refusal_page, render
from flask_agora.routing.routes import Caller, Routes
from flask_agora.runs.views import approval_view, message_views
from flask_agora.store import message_rows, rows
from flask_agora.store.tables.core import messages
from flask_agora.values import stages
from flask_agora.values.errors import not_found
from flask_agora.values.records import Approval
from flask_agora.values.shapes import ApprovalView, MessageView
from flask_agora.web.pages.cards import card_version, card_view, read_visible
from flask_agora.web.pages.timeline import events_of

RECENT = 5
routes = Routes()


@routes.get("/inbox/<id>", page=True, refuse=refusal_page)
def approval_page(caller: Caller, id: str) -> Response:
    """One approval: its card, its timeline, and the turn that led to it."""
    runtime, found = caller.runtime, read_visible(caller, [id])
    if not found:
        raise not_found("approval")
    if wants_fragment():
        return _changes(caller, found[0])
    approval = runtime.revisions.current(found[0])
    is_own, is_reviewer = is_requester(caller.actor, approval), _reviews(caller, approval)
    return page(
        caller,
        "inbox/review.html",
        card=card_view(caller, approval),
        events=events_of(runtime.store, approval),
        turn=_turn(caller, approval) if is_own or is_reviewer else None,
        recent=_recent(caller, approval) if is_reviewer and not is_own else None,
    )


def _changes(caller: Caller, approval: Approval) -> Response:
    version = card_version(approval)
    if request.args.get("seen") == version:
        return html_response("")
    changes = render(
        "inbox/review_changes.html",
        card=card_view(caller, approval),
        events=events_of(caller.runtime.store, approval),
        is_drawn=request.args.get("shown") == f"{approval.id}.{version}",
    )
    return html_response(changes)


def _reviews(caller: Caller, approval: Approval) -> bool:
    """One who holds a role, but whom ``can_decide`` refuses, sees the card and no more."""
    deciders, actor = caller.runtime.deciders, caller.actor
    return deciders.governs(actor, approval) or any(
        deciders.is_entitled(actor, approval, stage) for stage in range(len(stages.of(approval)))
    )


def _turn(caller: Caller, approval: Approval) -> list[MessageView]:
    """What the user and the assistant said in that turn. Tools' results are left out."""
    store = caller.runtime.store
    with store.read() as connection:
        thread = rows.threads.get(connection, approval.thread_id)
        said = _messages(connection, approval) if thread and not thread.deleted_at else []
    if said and not is_requester(caller.actor, approval):
        with store.write() as connection:
            audit.record(
                connection,
                "transcript.viewed",
                actor=caller.actor,
                subject=approval.thread_id,
                facts={"approvalId": approval.id},
                **approval.scope,
            )
    return [view for view in message_views(said) if view["role"] != "reasoning"]


def _messages(connection: sa.Connection, approval: Approval) -> list[Message]:
    run = rows.runs.get(connection, approval.run_id)
    while run and run.parent_id:
        run = rows.runs.get(connection, run.parent_id)
    if run is None:
        return []
    column = messages.c
    in_thread = column.thread_id == approval.thread_id
    first = connection.scalar(
        sa.select(sa.func.min(column.seq)).where(in_thread, column.run_id == run.id)
    )
    if first is None:
        return []
    # A turn that regenerates an answer has no message of the user's, but follows one.
    from_user = in_thread, column.role == "user", column.seq <= first
    asked = connection.scalar(sa.select(sa.func.max(column.seq)).where(*from_user))
    if asked is None:
        return []
    return [
        message
        for message in message_rows.read(connection, approval.thread_id, asked - 1)
        if message.seq == asked or (message.run_id, message.role) == (run.id, "assistant")
    ]


def _recent(caller: Caller, approval: Approval) -> list[tuple[ApprovalView, bool]]:
    """The requester's latest other approvals of the action, and whether the actor may open each."""
    column, deciders = rows.approvals.c, caller.runtime.deciders
    theirs = rows.owned(rows.approvals.table, approval.scope), column.tool == approval.tool
    latest = (
        sa.select(column.id).where(*theirs, column.id != approval.id).order_by(column.id.desc())
    )
    with caller.runtime.store.read() as connection:
        found = read_each(connection, connection.scalars(latest.limit(RECENT)).all())
    readable = [each for each in found if isinstance(each, Approval)]
    return [(approval_view(each), deciders.may_see(caller.actor, each)) for each in readable]
