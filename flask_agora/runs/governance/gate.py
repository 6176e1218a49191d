"""The one gate that every call passes: lists, roles, pauses, hooks, rules, check and policy."""

from __future__ import annotations

import copy
import difflib
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from werkzeug.exceptions import HTTPException

from flask_agora.actors import Actor
from flask_agora.agents import lists
from flask_agora.config import Settings
from flask_agora.errors import ConfigurationError, Refusal, RunFailure, ToolError
from flask_agora.messages import clean_all
from flask_agora.permissions import Ruling, shell
from flask_agora.records import Call
from flask_agora.runs.active import ActiveCall, ActiveRun
from flask_agora.runs.governance import pauses, policy
from flask_agora.runs.governance.policy import Requirement
from flask_agora.tools import Tool, call_with

if TYPE_CHECKING:
    from flask_agora.runs.runtime import Runtime

__all__ = ["Requirement", "admit", "check_declarations", "offered", "readmit", "screened"]

log = logging.getLogger(__name__)

PREVIEW_CHARS = 4000


def offered(run: ActiveRun) -> dict[str, Tool]:
    """The tools that this actor, agent and persona may use. No other can be called."""
    tools = dict(run.runtime.declarations.tools)
    for hook in run.runtime.hooks["tools"]:
        for tool in hook(run):
            tools.setdefault(tool.name, tool)
    usable = [tool for tool in tools.values() if tool.essential or _may_use(run, tool)]
    if authorize := run.runtime.declarations.callback.get("tool_authorize"):
        with run.host():
            usable = [t for t in usable if t.essential or _says_yes(authorize, run.actor, t)]
    return {tool.name: tool for tool in usable}


def _may_use(run: ActiveRun, tool: Tool) -> bool:
    settings = run.runtime.settings
    if not (tool.implied or lists(run.agent.tools, tool.name)):
        return False
    if run.persona and not lists(run.persona.tools, tool.name):
        return False
    return _has_role(settings, run.actor, tool) and not settings.permissions.hides(
        tool.name, tool.subject
    )


def _has_role(settings: Settings, actor: Actor, tool: Tool) -> bool:
    if actor.anonymous and not tool.anonymous:
        return False
    if tool.anonymous and not tool.roles:
        return True
    roles = settings.default_roles if tool.roles is None else tool.roles
    return actor.has_any(roles) if roles else settings.empty_roles == "allow"


def _says_yes(authorize: Any, actor: Actor, tool: Tool) -> bool:
    try:
        return bool(authorize(actor, tool))
    except Exception:
        log.exception("tool_authorize failed for %s, so it refuses.", tool.name)
        return False


def admit(
    run: ActiveRun, record: Call, tools: dict[str, Tool], arguments: object
) -> tuple[ActiveCall, Requirement | None]:
    """The call as it may run, and the approval that it needs. `ToolError` refuses it."""
    tool = tools.get(record.tool)
    if tool is None:
        raise ToolError(f"There is no tool named {record.tool!r} for this user.")
    paused = pauses.stopping_run(pauses.cached(run.runtime), run.record, tool.name)
    if paused and not tool.essential:
        raise ToolError(f"Not run. {paused.message}")
    with _refusing(run):
        call = _past_hooks(run, record, tool, arguments)
        requirement = _judge(call)
        if requirement and requirement.approver and tool.preview:
            _add_preview(call, requirement)
    return call, requirement


def readmit(
    run: ActiveRun, record: Call, tool: Tool, approved: Mapping[str, Any]
) -> tuple[ActiveCall, Requirement | None]:
    """`admit` once more, before executing. Hooks may refuse, but what runs is what was approved."""
    with _refusing(run):
        call = _past_hooks(run, record, tool, copy.deepcopy(approved))
        call.values, call.arguments = tool.arguments.validate(copy.deepcopy(approved))
        if call.arguments != approved:
            raise ToolError("The approved arguments no longer mean what they did.")
        requirement = _judge(call)
        # A check or a policy may have changed the values in place.
        call.values, call.arguments = tool.arguments.validate(copy.deepcopy(approved))
    return call, requirement


@contextmanager
def _refusing(run: ActiveRun) -> Iterator[None]:
    """A guard that fails, refuses."""
    try:
        yield
    except RunFailure:
        raise
    except Exception as error:
        raise ToolError(screened(run, _why_refused(run, error))) from error


def _why_refused(run: ActiveRun, error: Exception) -> str:
    if isinstance(error, ToolError):
        return str(error)
    if isinstance(error, Refusal):
        return error.message
    if isinstance(error, HTTPException) and 400 <= (error.code or 0) < 500:
        return f"{error.name}: {error.description}"
    run.runtime.hooks.report("before_tool", error)
    return "A check on this call failed, so it was not run."


def screened(run: ActiveRun, text: str) -> str:
    """For words that stand in a result's place, and so never pass ``after_tool``."""
    return str(run.runtime.hooks.pipe("event", run, text))


def _past_hooks(run: ActiveRun, record: Call, tool: Tool, arguments: object) -> ActiveCall:
    arguments = run.runtime.hooks.pipe("arguments", run, record, tool, arguments)
    # Cleaned as the store would, so that the policy judges what is stored and then run.
    valid = tool.arguments.validate(clean_all(arguments))
    call = ActiveCall(run, record, tool, valid.shown, valid.values)
    for hook in () if tool.essential else run.runtime.hooks["before_tool"]:
        hook(call)
        call.values, call.arguments = tool.arguments.validate(call.arguments)
    return call


def _judge(call: ActiveCall) -> Requirement | None:
    tool, ruling = call.tool, Ruling("none")
    if not tool.essential:
        rules = call.run.runtime.settings.permissions
        ruling = rules.judge(tool.name, tool.subject, call.arguments, acts=tool.kind == "action")
    if ruling.effect == "deny":
        raise ToolError(f"Not run. {ruling.why}")
    if tool.check:
        with call.run.host(call):
            answer = call_with(tool.check, call.values)
        if answer is False:
            raise ToolError("The check on this call refused it, so it was not run.")
        if answer is not None and answer is not True:
            raise TypeError(
                f"check= of {tool.name} must return None or a bool, or raise ToolError."
            )
    return policy.requirement(call, ruling)


def _add_preview(call: ActiveCall, requirement: Requirement) -> None:
    """The card shows the arguments anyway, so only a deliberate refusal stops the call."""
    assert call.tool.preview is not None
    try:
        with call.run.host(call):
            preview = call_with(call.tool.preview, call.values)
            if isinstance(preview, Mapping):
                shown = {str(k): str(v)[:PREVIEW_CHARS] for k, v in preview.items()}
                requirement.details["preview"] = shown
            elif preview is not None:
                requirement.details["preview"] = str(preview)[:PREVIEW_CHARS]
    except (ToolError, HTTPException):
        raise
    except Exception:
        log.exception("The preview of %s failed, so its card has none.", call.name)


def check_declarations(runtime: Runtime, feature_tools: frozenset[str]) -> None:
    """Raise for an option or a rule that refers to nothing. A misspelt deny rule is a hole."""
    tools = runtime.declarations.tools
    for tool in tools.values():
        tool.check_options()
    names = {*tools, *feature_tools}
    for rule in runtime.settings.permissions:
        # Imported tools, named server__tool, are known only once their server answers.
        if not (rule.tool in names or "*" in rule.tool or "__" in rule.tool):
            nearest = difflib.get_close_matches(rule.tool.lower(), sorted(names), n=1, cutoff=0)
            raise ConfigurationError(
                f"AGORA_PERMISSIONS, {rule.place}: there is no tool named {rule.tool!r}."
                + "".join(f" Did you mean {name!r}?" for name in nearest)
            )
        is_command = rule.tool == "Bash"
        if (named := tools.get(rule.tool)) and rule.applies_to(named.name, named.subject):
            is_command = named.subject is not None and named.subject.kind == "command"
        if rule.pattern and is_command:
            shell.language()
