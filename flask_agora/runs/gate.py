"""The one gate that every call passes."""

import logging
from dataclasses import dataclass

from flask_agora.actors import Actor
from flask_agora.agents import lists
from flask_agora.errors import Refusal, RunFailure, ToolError
from flask_agora.records import Call
from flask_agora.runs.active import ActiveCall, ActiveRun
from flask_agora.tools import REQUESTER, Approver, Mode, Tool

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Requirement:
    """Whose approval a call needs."""

    approver: Approver
    mode: Mode
    ttl: float


def offered(run: ActiveRun) -> dict[str, Tool]:
    """The tools that this actor, agent and persona may use. No other can be called."""
    tools = dict(run.runtime.declarations.tools)
    for hook in run.runtime.hooks["tools"]:
        for tool in hook(run):
            tools.setdefault(tool.name, tool)
    return {name: tool for name, tool in tools.items() if tool.essential or _may_use(run, tool)}


def _may_use(run: ActiveRun, tool: Tool) -> bool:
    if not (tool.implied or lists(run.agent.tools, tool.name)):
        return False
    if run.persona and not lists(run.persona.tools, tool.name):
        return False
    return authorized(run.actor, tool)


def authorized(actor: Actor, tool: Tool) -> bool:
    if actor.anonymous and not tool.anonymous:
        return False
    return not tool.roles or actor.has_any(tool.roles)


def admit(
    run: ActiveRun, record: Call, tools: dict[str, Tool], arguments: object
) -> tuple[ActiveCall, Requirement | None]:
    """The call as it may run, and the approval that it needs. `ToolError` refuses it."""
    tool = tools.get(record.tool)
    if tool is None:
        raise ToolError(f"There is no tool named {record.tool!r} for this user.")
    try:
        call = _checked(run, record, tool, arguments)
        return call, _requirement(call)
    except (ToolError, RunFailure):
        raise
    except Refusal as refusal:
        raise ToolError(refusal.message) from refusal
    except Exception as error:
        run.runtime.hooks.report("before_tool", error)
        raise ToolError("A check on this call failed, so it was not run.") from error


def _checked(run: ActiveRun, record: Call, tool: Tool, arguments: object) -> ActiveCall:
    valid = tool.arguments.validate(arguments)
    call = ActiveCall(run, record, tool, valid.shown, valid.values)
    for hook in () if tool.essential else run.runtime.hooks["before_tool"]:
        hook(call)
        call.values, call.arguments = tool.arguments.validate(call.arguments)
    return call


def _requirement(call: ActiveCall) -> Requirement | None:
    tool, settings = call.tool, call.run.runtime.settings
    if tool.kind != "action" and not call.asked:
        return None
    approver = call.asked_of if call.asked_of and tool.approver == REQUESTER else tool.approver
    mode = call.run.record.input.get("approval_mode") or tool.mode or settings.approval_mode
    if tool.kind == "internal" or mode is None:
        mode = "blocking" if approver == REQUESTER or tool.kind != "action" else "independent"
    return Requirement(approver, mode, tool.ttl or settings.approval_ttl)
