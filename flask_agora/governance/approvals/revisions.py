"""Keeps a pending approval's card true: when its preview changes, it gets a new revision."""

from __future__ import annotations

import logging
import time
from typing import TYPE_CHECKING

from flask import has_request_context, request

from flask_agora.governance import gate
from flask_agora.governance.approvals import transitions
from flask_agora.host.writes import release_connection
from flask_agora.runs.transaction import change
from flask_agora.runs.views import approval_view
from flask_agora.store import rows
from flask_agora.values.errors import AgoraError, Refusal
from flask_agora.values.records import Approval

if TYPE_CHECKING:
    from flask_agora.runtime import Runtime

log = logging.getLogger(__name__)


def current(runtime: Runtime, seen: Approval) -> Approval:
    """The approval, with its preview and notes worked out again."""
    tool = runtime.declarations.tools.get(seen.tool)
    if not (tool and seen.status == "pending" and seen.expires_at > time.time()):
        return seen
    if not (tool.preview or tool.notes or "preview" in seen.details):
        return seen
    if has_request_context() and request.blueprint == "agora":
        # The preview takes a connection of its own, and two for each request could empty the pool.
        release_connection(runtime.app)
    try:
        shown = gate.shown_now(*runtime.activate_call(seen), tool, seen)
    except AgoraError as error:
        # It cannot run on this card either, unless the preview is the same again by then.
        log.info("The preview of approval %s could not be worked out: %s", seen.id, error)
        return seen
    if shown.get("preview") == seen.details.get("preview"):
        transitions.show(seen, shown)
        return seen
    with change(runtime, seen.thread_id) as tx:
        approval = rows.approvals.get(tx.connection, seen.id) or seen
        if (approval.status, approval.revision) == ("pending", seen.revision):
            transitions.revise(approval, shown)
            transitions.ask_again(tx, approval)
    return approval


def changed(approval: Approval) -> Refusal:
    message = (
        "This request has changed since it was shown. Check it again, and then approve "
        f"revision {approval.revision}."
    )
    return Refusal(409, "changed", message, details={"approval": approval_view(approval)})
