"""The live inbox, outcomes to settle, and the history of approvals."""

from collections.abc import Sequence
from operator import attrgetter

from flask import Response, request

from flask_agora.console import audit_log, listings, views
from flask_agora.console.dashboard.frame import Pages, fragment, show
from flask_agora.console.queries import ApprovalFilter, AuditFilter
from flask_agora.console.reading import Reading, reading
from flask_agora.console.shapes import GovernedApprovalView
from flask_agora.messages import Json, clean
from flask_agora.routing.bodies import page_of
from flask_agora.routing.htmx import wants_fragment
from flask_agora.routing.routes import Caller
from flask_agora.store import rows
from flask_agora.values.records import Approval
from flask_agora.web.pages.approvals import card_version, current_card

Seen = tuple[Approval, GovernedApprovalView]

_MOST_CARDS = 50

routes = Pages()


def _seen(now: Reading, found: Sequence[Approval]) -> list[Seen]:
    return [(approval, views.approval(now, approval)) for approval in found]


def _cards(caller: Caller, seen: list[Seen]) -> list[Json]:
    """Call this after the reading, which fills in the labels: it asks the host who may decide."""
    return [{**view, **current_card(caller, approval)} for approval, view in seen]


@routes.page("/approvals", query=ApprovalFilter)
def dashboard_approvals(caller: Caller, query: ApprovalFilter) -> Response:
    """Cards to decide, oldest first."""
    if wants_fragment():
        return _changed_cards(caller, query)
    return _cards_page(caller, query, "pending")


@routes.page("/approvals/unknown", query=ApprovalFilter)
def dashboard_unknown(caller: Caller, query: ApprovalFilter) -> Response:
    """Cards of the actions whose outcome an operator must settle."""
    return _cards_page(caller, query, "unknown")


def _cards_page(caller: Caller, query: ApprovalFilter, status: str) -> Response:
    with reading(caller, query) as now:
        found, size = listings.find_approvals(now, query.model_copy(update={"status": status}))
        seen = _seen(now, found[:size])
    cursor = page_of(found, size, lambda _: {}, attrgetter("id"))["nextCursor"]
    return show(caller, f"approvals_{status}", cards=_cards(caller, seen), nextCursor=cursor)


def _changed_cards(caller: Caller, query: ApprovalFilter) -> Response:
    """The cards that are new or changed. The rest are not redrawn, which keeps typed text."""
    marks = request.args.getlist("shown")[:_MOST_CARDS]
    shown = dict(clean(mark).partition(".")[::2] for mark in marks)
    column = rows.approvals.c
    with reading(caller, query) as now:
        known = rows.approvals.where(now.connection, column.id.in_(shown))
        known = [each for each in known if now.may_see(each)]
        pending, _ = listings.find_approvals(now, query.model_copy(update={"status": "pending"}))
        new = [each for each in pending if each.id not in shown][: _MOST_CARDS - len(shown)]
        changed = _seen(now, [each for each in known if card_version(each) != shown[each.id]])
        added = _seen(now, new)
    gone = shown.keys() - {each.id for each in known}
    cards = {"changed": _cards(caller, changed), "added": _cards(caller, added)}
    return fragment(caller, "approval_changes", gone=gone, **cards)


@routes.page("/approvals/history", query=ApprovalFilter)
def dashboard_history(caller: Caller, query: ApprovalFilter) -> Response:
    """Approvals in any state, the newest first."""
    with reading(caller, query) as now:
        approvals = listings.approvals(now, query)
    return show(caller, "approvals_history", approvals=approvals)


@routes.page("/approvals/<id>")
def dashboard_approval(caller: Caller, id: str) -> Response:
    """One approval, with its trail in the audit log."""
    with reading(caller) as now:
        seen = _seen(now, [now.get(rows.approvals, id, "approval")])
    trail = audit_log.entries(caller, AuditFilter.model_validate({"subject": id}))["items"]
    return show(caller, "approval", card=_cards(caller, seen)[0], trail=trail[::-1])
