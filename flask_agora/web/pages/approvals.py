"""Approval cards, the decisions made on them, and the inbox."""

import json
from typing import Any

from flask import Response, request
from markupsafe import Markup
from pydantic import ConfigDict, Field

from flask_agora.messages import Json, clean_all
from flask_agora.routing.bodies import Body
from flask_agora.routing.htmx import wants_fragment
from flask_agora.routing.rendering import (
    as_text,
    html_response,
    page,
    refusal_page,
    render,
    render_macro,
)
from flask_agora.routing.routes import Caller, Routes
from flask_agora.runs.views import approval_view
from flask_agora.values.errors import Refusal
from flask_agora.values.records import UNSETTLED, Approval

INBOX_SIZE = 50
_CHANGED = "Your decision was not taken, because this changed in the meantime."
routes = Routes()


class CardForm(Body):
    model_config = ConfigDict(extra="forbid")

    values: list[str] | None = None
    """The edited arguments, in the card's order."""
    remember: bool = False
    revision: int = 1
    reason: str | None = Field(None, max_length=2000)


def card_view(caller: Caller, approval: Approval) -> Json:
    """What the macro ``approval_card`` takes: the approval, and what this actor may do to it."""
    pending = approval.status == "pending"
    return approval_view(approval) | {
        "version": card_version(approval),
        "mine": approval.scope == caller.actor.scope,
        "decidable": pending and caller.runtime.deciders.may_decide(caller.actor, approval),
        "settled": approval.status not in UNSETTLED,
    }


def card_version(approval: Approval) -> str:
    """A page draws a card again only when this changes."""
    return f"{approval.status}-{approval.revision}"


def current_card(caller: Caller, approval: Approval) -> Json:
    """For a card that is about to appear, with its preview worked out again."""
    return card_view(caller, caller.runtime.revisions.current(approval))


def render_card(caller: Caller, approval: Approval, **options: Any) -> Markup:
    return render_macro("approval.html", "approval_card", card_view(caller, approval), **options)


@routes.post("/ui/approvals/<id>/approve", body=CardForm)
def approve_card(caller: Caller, id: str, body: CardForm) -> Response:
    """Approve from a card, and answer with the card."""
    return _decide(caller, id, body, approve=True)


@routes.post("/ui/approvals/<id>/reject", body=CardForm)
def reject_card(caller: Caller, id: str, body: CardForm) -> Response:
    """Reject from a card, and answer with the card."""
    return _decide(caller, id, body, approve=False)


def _decide(caller: Caller, id: str, form: CardForm, *, approve: bool) -> Response:
    runtime, actor = caller.runtime, caller.actor
    seen = runtime.deciders.visible(actor, id)
    try:
        decision: Json = {"reason": form.reason}
        if approve:
            decision = {"remember": form.remember, "revision": form.revision}
            decision["arguments"] = _edited(seen, form)
        runtime.decisions.decide(actor, id, approve=approve, via="page", **decision)
    except Refusal as refusal:
        if refusal.status not in (409, 410):
            raise
        # The card on the screen is out of date, so the refusal brings the current one.
        problem = _CHANGED if refusal.code == "changed" else refusal.message
        card = render_card(caller, runtime.deciders.visible(actor, id), problem=problem)
        return html_response(card, refusal.status)
    return html_response(render_card(caller, runtime.deciders.visible(actor, id)))


def _edited(approval: Approval, form: CardForm) -> Json | None:
    values = form.values
    if values is None or (approval.status, approval.revision) != ("pending", form.revision):
        return None
    if len(values) != len(approval.arguments):
        raise Refusal(400, "invalid_request", "values: one is needed for each argument.")
    pairs = zip(approval.arguments.items(), values, strict=True)
    return {name: _parsed(text, was) for (name, was), text in pairs}


def _parsed(text: str, was: Any) -> Any:
    """Text stays text, and anything else is read as JSON. The gate then validates it."""
    if text.splitlines() == as_text(was).splitlines():
        return was  # A browser changes the line endings of what it was given.
    if isinstance(was, str):
        return text
    try:
        return clean_all(json.loads(text))
    except (ValueError, RecursionError):
        return text


def _decidable(caller: Caller) -> list[Approval]:
    return caller.runtime.deciders.pending_for(caller.actor, "", INBOX_SIZE + 1, asked=False)


@routes.get("/inbox", page=True, refuse=refusal_page)
def inbox(caller: Caller) -> Response:
    """The approvals that the actor may decide, oldest first."""
    if wants_fragment():
        return _inbox_changes(caller)
    found = _decidable(caller)
    cards = [current_card(caller, each) for each in found[:INBOX_SIZE]]
    return page(caller, "inbox.html", cards=cards, more=len(found) > INBOX_SIZE)


def _inbox_changes(caller: Caller) -> Response:
    """The cards that are new or changed. The rest are not redrawn, which keeps typed text."""
    marks = clean_all(request.args.getlist("shown")[:INBOX_SIZE])
    shown = dict(mark.partition(".")[::2] for mark in marks)
    pending = {each.id: each for each in _decidable(caller)}
    changed, gone = [], []
    for id, version in shown.items():
        try:
            approval = pending.get(id) or caller.runtime.deciders.visible(caller.actor, id)
        except Refusal:
            gone.append(id)
            continue
        if card_version(approval) != version:
            changed.append(card_view(caller, approval))
    new = [each for each in pending.values() if each.id not in shown]
    room = INBOX_SIZE - len(shown)
    added = [current_card(caller, each) for each in new[:room]]
    changes = {"changed": changed, "gone": gone, "added": added, "more": len(new) > room}
    return html_response(render("inbox_changes.html", **changes))
