"""The hooks that a host declares, as functions or as a plugin's methods."""

import difflib
import inspect
from typing import NamedTuple

from pydantic.alias_generators import to_snake

from flask_agora.host.functions import Function, checked
from flask_agora.values.errors import ConfigurationError

HOST_HOOKS = (
    "start",  # (app): once in each process, at first use
    "stop",  # (app): when the process exits
    "request",  # (actor | None) -> response | None: on every route
    "run_start",  # (run): raise to fail it
    "attachments",  # (run, files) -> text | None
    "before_tool",  # (call): raise ToolError to refuse; change call.arguments; call.ask()
    "after_tool",  # (call, text) -> text | None
    "persisted",  # (run, message): observer
    "run_end",  # (run): observer
)
_GUARDS = ("tool_authorize", "governance_authorize", "dashboard_authorize", "approval_policy")


class Hook(NamedTuple):
    name: str
    function: Function
    priority: int = 0
    """Higher runs first; ties run in the order of registration."""


def require_hook_name(name: str) -> None:
    if name not in HOST_HOOKS:
        raise ConfigurationError(f"{name!r} is not a hook. The hooks: {', '.join(HOST_HOOKS)}.")


def host_hook(name: str, function: Function, priority: int) -> Hook:
    return Hook(name, checked(function, f"The {name} hook"), priority)


def host_hooks(plugin: object) -> list[Hook]:
    """The hooks of a host's plugin. A misspelt name raises, or a guard would never be called."""
    missing = [name for name in HOST_HOOKS if not callable(getattr(plugin, name, None))]
    priority = getattr(plugin, "priority", 0)
    hooks = [host_hook(n, getattr(plugin, n), priority) for n in HOST_HOOKS if n not in missing]
    for method, _ in inspect.getmembers_static(plugin, inspect.isroutine):
        if method in _GUARDS:
            raise ConfigurationError(
                f"The method {method} of the plugin {plugin!r} is not a hook, so it would guard "
                "nothing. Declare it with its decorator, or start its name with an underscore."
            )
        if not method.startswith("_") and (meant := _hook_meant_by(method, missing)):
            raise ConfigurationError(
                f"The method {method} of the plugin {plugin!r} is not a hook. Did you mean "
                f"{meant}? If not, start its name with an underscore."
            )
    if isinstance(plugin, type) or not hooks:
        raise ConfigurationError(
            f"{plugin!r} is not a plugin. Give an instance with one or more of these "
            f"methods: {', '.join(HOST_HOOKS)}."
        )
    return hooks


def _hook_meant_by(method: str, hooks: list[str]) -> str | None:
    if method in HOST_HOOKS:
        return None
    name = to_snake(method).removeprefix("on_")
    cutoff = 0.7 if name.startswith(("before_", "after_")) else 0.85
    return next(iter(difflib.get_close_matches(name, hooks, n=1, cutoff=cutoff)), None)
