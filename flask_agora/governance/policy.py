"""Whose approval a call needs: the host's policy, as modified by rules and hooks."""

from dataclasses import dataclass, field

from flask_agora.governance.permissions import Ruling
from flask_agora.governance.settings import PermissionSettings
from flask_agora.host.functions import call_with
from flask_agora.host.tools import NOBODY, REQUESTER, Require, approver_of
from flask_agora.messages import Json
from flask_agora.runs.active_call import ActiveCall
from flask_agora.runs.state import SendInput
from flask_agora.values.errors import ToolError
from flask_agora.values.records import Approver, Mode


@dataclass(slots=True)
class Requirement:
    approver: Approver
    """Empty if nobody is asked. The call is then claimed and audited like any other."""
    mode: Mode
    ttl: float
    via: str = "policy"
    """What approved the call, if nobody is asked."""
    insisted: bool = False
    """A person must look at this very call: no mode, allow rule or earlier answer will do."""
    details: Json = field(default_factory=dict)
    """For the card."""

    @property
    def roles(self) -> set[str]:
        return roles_of(self.approver)

    @property
    def can_be_remembered(self) -> bool:
        return self.approver == REQUESTER and not self.insisted

    def is_met_by(self, approver: Approver, *, by_person: bool) -> bool:
        """Whether a decision that was taken as ``approver`` still suffices."""
        if self.roles:
            return bool(roles_of(approver)) and roles_of(approver) <= self.roles
        return by_person or not self.approver or (approver == REQUESTER and not self.insisted)


def roles_of(approver: Approver) -> set[str]:
    return {approver} - {REQUESTER} if isinstance(approver, str) else set(approver)


def requirement(call: ActiveCall, ruling: Ruling) -> Requirement | None:
    """``None`` for a read or an internal tool that nothing asks about."""
    tool, settings = call.tool, call.run.settings
    asked = call.asked or ruling.effect == "ask"
    if tool.kind != "action" and not asked:
        return None
    stated = _stated(call) if tool.kind == "action" else Require(NOBODY)
    approver, via = approver_of(stated.approver), "policy"
    insisted = asked or tool.can_decide is not None
    # A hook or a rule can add a person, but never take a role away.
    if asked and not roles_of(approver):
        approver = approver_of(call.asked_of or REQUESTER)
    if approver == REQUESTER and ruling.effect == "allow" and not insisted:
        approver, via = [], ruling.why
    if approver == REQUESTER and settings.section(PermissionSettings).permissions.mode == "dontAsk":
        raise ToolError("Not run: it needs the user's confirmation, and nobody may be asked.")
    details = {"why": ruling.why} if ruling.effect == "ask" else {}
    ttl = stated.ttl or tool.ttl or settings.approval_ttl
    return Requirement(approver, _mode(call, stated, approver), ttl, via, insisted, details)


def _stated(call: ActiveCall) -> Require:
    answer = None
    if policy := call.run.declarations.callback.get("approval_policy"):
        with call.reading("approval_policy"):
            answer = policy(call)
    if answer is None:
        answer = call.tool.approver
    if callable(answer):
        with call.reading("approver="):
            answer = call_with(answer, call.values)
    return answer if isinstance(answer, Require) else Require(answer)


def _mode(call: ActiveCall, stated: Require, approver: Approver) -> Mode:
    run, tool = call.run, call.tool
    if tool.kind == "internal":
        return "blocking"
    given = SendInput(run.record).approval_mode or stated.mode or tool.mode
    by_role = tool.kind == "action" and roles_of(approver)
    return given or run.settings.approval_mode or ("independent" if by_role else "blocking")
