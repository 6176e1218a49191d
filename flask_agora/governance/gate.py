"""The one gate that every call passes: lists, roles, pauses, hooks, rules, check and policy."""

from __future__ import annotations

import copy
import difflib
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from flask_agora.governance import pauses, policy, previews
from flask_agora.governance.permissions import Ruling, shell
from flask_agora.governance.policy import Requirement
from flask_agora.host.agents import lists
from flask_agora.host.callbacks import plain_answer, verdict_of
from flask_agora.host.functions import call_with
from flask_agora.host.settings import Settings
from flask_agora.host.tools import Tool
from flask_agora.messages import Json, clean_all
from flask_agora.runs.active import ActiveCall, ActiveRun
from flask_agora.store.database import is_outage
from flask_agora.values.actors import Actor
from flask_agora.values.errors import (
    ConfigurationError,
    HostMistake,
    Refusal,
    RunFailure,
    ToolError,
)
from flask_agora.values.records import Approval, Call

if TYPE_CHECKING:
    from flask_agora.runtime import Runtime

__all__ = ["Requirement", "admit", "check_declarations", "offered", "readmit", "screened"]

log = logging.getLogger(__name__)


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


def permitted(run: ActiveRun, name: str) -> Tool:
    tool = offered(run).get(name)
    if tool is None or not run.agent.admits(run.actor):
        raise ToolError("The tool was removed, or the requester may no longer use it.")
    return tool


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
        return verdict_of(authorize, actor, tool)
    except Exception:
        log.exception("tool_authorize failed for %s, so it refuses.", tool.name)
        return False


def admit(
    run: ActiveRun,
    record: Call,
    tools: dict[str, Tool],
    arguments: object,
    shown: Json | None = None,
) -> tuple[ActiveCall, Requirement | None]:
    """The call as it may run, and the approval that it needs. `ToolError` refuses it."""
    tool = tools.get(record.tool)
    if tool is None:
        raise ToolError(f"There is no tool named {record.tool!r} for this user.")
    paused = pauses.stopping_run(pauses.cached(run.runtime), run.record, tool.name)
    if paused and not tool.essential:
        raise ToolError(f"Not run. {paused.message}")
    with refusing(run):
        given = run.runtime.hooks.pipe("arguments", run, record, tool, arguments)
        # Cleaned as the store would, so that the policy judges what is stored and then run.
        call = ActiveCall(run, record, tool, {}, given=clean_all(given))
        call.validate(shown)
        _pass_hooks(call)
        requirement = _judge(call)
        if requirement and requirement.approver:
            requirement.details |= shown_beside(call)
    return call, requirement


def readmit(
    run: ActiveRun, record: Call, tool: Tool, approval: Approval
) -> tuple[ActiveCall, Requirement | None]:
    """`admit` once more, before executing. Hooks may refuse, but what runs is what was approved."""
    call = ActiveCall(run, record, tool, {})
    with refusing(run):
        call.restore(approval)
        if run.runtime.hooks["before_tool"]:
            _pass_hooks(call)
            call.restore(approval)
        requirement = _judge(call)
        # A check or a policy may have changed the values in place.
        call.restore(approval)
    return call, requirement


def shown_beside(call: ActiveCall) -> Json:
    """The preview and the notes. They get values of their own, which they may spoil."""
    if not (call.tool.preview or call.tool.notes):
        return {}
    with refusing(call.run):
        fresh = replace(call)
        fresh.validate(call.arguments)
        return previews.of(fresh)


def shown_now(run: ActiveRun, record: Call, tool: Tool, approval: Approval) -> Json:
    call = ActiveCall(run, record, tool, {})
    with refusing(run):
        call.restore(approval)
        return previews.of(call)


class Outage(ToolError):
    """A guard could not reach the database, so it may pass later."""


@contextmanager
def refusing(run: ActiveRun) -> Iterator[None]:
    """A guard that fails, refuses."""
    try:
        yield
    except (RunFailure, Outage):
        raise
    except Exception as error:
        kind = Outage if is_outage(error) else ToolError
        raise kind(screened(run, _why_refused(run, error))) from error


def _why_refused(run: ActiveRun, error: Exception) -> str:
    if isinstance(error, ToolError):
        return str(error)
    if isinstance(error, Refusal):
        return error.message
    run.runtime.hooks.report("before_tool", error)
    why = error if isinstance(error, HostMistake) else ""
    return f"A check on this call failed, so it was not run. {why}".strip()


def screened(run: ActiveRun, text: str) -> str:
    """For words that stand in a result's place, and so never pass ``after_tool``."""
    return str(run.runtime.hooks.pipe("event", run, text))


def _pass_hooks(call: ActiveCall) -> None:
    for hook in () if call.tool.essential else call.run.runtime.hooks["before_tool"]:
        before = copy.deepcopy(call.arguments)
        if plain_answer(hook, call) is False:
            raise ToolError("A check on this call refused it, so it was not run.")
        if call.arguments == before:
            call.validate(before)
        else:
            call.validate(call.amend(before, clean_all(call.arguments)))


def _judge(call: ActiveCall) -> Requirement | None:
    tool, ruling = call.tool, Ruling("none")
    if not tool.essential:
        rules = call.run.runtime.settings.permissions
        ruling = rules.judge(tool.name, tool.subject, call.arguments, acts=tool.kind == "action")
    if ruling.effect == "deny":
        raise ToolError(f"Not run. {ruling.why}")
    if tool.check:
        with call.reading("check="):
            answer = call_with(tool.check, call.values)
        if answer is False:
            raise ToolError("The check on this call refused it, so it was not run.")
        if answer is not None and answer is not True:
            raise TypeError(
                f"check= of {tool.name} must return None or a bool, or raise ToolError."
            )
    return policy.requirement(call, ruling)


def check_declarations(runtime: Runtime, feature_tools: frozenset[str]) -> None:
    """Raise for an option or a rule that refers to nothing. A misspelt deny rule is a hole."""
    tools = runtime.declarations.tools
    for tool in tools.values():
        tool.check_options()
        if tool.atomic and "sqlalchemy" not in runtime.app.extensions:
            raise ConfigurationError(
                f"The action {tool.name!r} is atomic, which needs Flask-SQLAlchemy's db.session. "
                "Set that up on this app, or take atomic=True away."
            )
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
