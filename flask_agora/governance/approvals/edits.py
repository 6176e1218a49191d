"""A decider's edit of the arguments, which passes the whole gate again as the requester."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from flask_agora.governance.approvals import requests
from flask_agora.governance.approvals.deciders import Deciders, is_requester
from flask_agora.governance.gate import Gate
from flask_agora.governance.policy import Requirement
from flask_agora.governance.toolset import Toolset
from flask_agora.host import amending
from flask_agora.host.tools import REQUESTER
from flask_agora.messages import Json, clean_all, storable
from flask_agora.runs.active import ActiveRuns
from flask_agora.runs.active_call import ActiveCall
from flask_agora.values.actors import Actor
from flask_agora.values.errors import Refusal, RunFailure, ToolError
from flask_agora.values.records import Approval


class Edit(NamedTuple):
    call: ActiveCall
    requirement: Requirement
    approves: bool
    """False if the new arguments have yet to be decided."""


@dataclass
class Edits:
    runs: ActiveRuns
    toolset: Toolset
    gate: Gate
    deciders: Deciders

    def check(self, actor: Actor, approval: Approval, arguments: Json) -> Edit | None:
        """Check the edited arguments. Return ``None`` if nothing has really changed."""
        if approval.approver == REQUESTER and not is_requester(actor, approval):
            raise Refusal(403, "forbidden", "Only the requester may change these arguments.")
        try:
            edit = self._admit(approval, clean_all(storable(arguments)))
        except (ToolError, RunFailure) as error:
            raise Refusal(422, "invalid_arguments", str(error)) from error
        if edit is None:
            return None
        edited = replace(
            approval, arguments=edit.call.arguments, approver=edit.requirement.approver
        )
        edited.details = dict(approval.details)
        requests.show(edited, edit.requirement.details)
        # A governor approves in the requester's place only what the requester has seen.
        may_approve = self.deciders.may_decide(actor, edited) and (
            edited.approver != REQUESTER or is_requester(actor, edited)
        )
        if not may_approve and edited.approver == approval.approver:
            raise Refusal(403, "forbidden", "You may not approve it with these arguments.")
        return edit._replace(approves=edit.approves and may_approve)

    def _admit(self, approval: Approval, typed: Json) -> Edit | None:
        run, record = self.runs.of_call(approval.call_row_id)
        old = ActiveCall(run, record, self.toolset.require(run, approval.tool), {})
        with self.gate.refusing(run):
            self.gate.restore(old, approval)
            edited = replace(old)
            shown = edited.amend(old.arguments, typed)
        call, requirement = self.gate.admit(run, record, {old.name: old.tool}, edited.given, shown)
        if amending.ignored(old.arguments, typed, call.arguments):
            raise ToolError("One of the changes would have no effect, so nothing was approved.")
        if (call.arguments, call.values) == (old.arguments, old.values):
            return None
        if requirement is None or not requirement.approver:
            # The edited call needs no approver, so the current approval is more than enough.
            requirement = Requirement(approval.approver, approval.mode, 0)
            requirement.details = self.gate.shown_beside(call)
        has_drifted = amending.drifts(old.arguments, typed, call.arguments)
        return Edit(call, requirement, approves=not has_drifted and _shows_as_typed(old, call))


def _shows_as_typed(old: ActiveCall, new: ActiveCall) -> bool:
    """False if a validator converts the typed value, such as from dollars to cents."""
    again = replace(old)
    try:
        again.validate(again.amend(old.arguments, new.arguments))
    except ToolError:
        return False
    return again.arguments == new.arguments


def apply(approval: Approval, edit: Edit) -> None:
    approval.details.setdefault("proposed", approval.arguments)
    requests.revise(approval, edit.requirement.details, edit.call.arguments)
    approval.given, approval.approver = edit.call.given, edit.requirement.approver
    approval.fingerprint = edit.call.tool.fingerprint
    approval.details.pop("why", None)
    approval.details |= edit.requirement.details
    if not edit.requirement.can_be_remembered:
        approval.details.pop("canRemember", None)
