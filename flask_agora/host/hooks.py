"""The points at which a host's plugins and this package's features join in."""

import difflib
import inspect
import logging
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from pydantic.alias_generators import to_snake

from flask_agora.host.functions import Function, checked
from flask_agora.values.errors import ConfigurationError

log = logging.getLogger(__name__)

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
FEATURE_HOOKS = (
    "send",  # (submission) -> Run | None: check or change it; a run answers in its place
    "input",  # (actor, thread_id | None, value) -> value: what a user writes outside a message
    "context",  # (run) -> text | None: stored with the user's message, for the model alone
    "tools",  # (run) -> tools
    "instructions",  # (run) -> text | None: added to the system prompt
    "step",  # (run) -> Reply | chunks | None: a step that no model of ours makes
    "prompt",  # (run, request): change it in place
    "prompt_too_long",  # (run, request) -> bool: whether to build it again and retry
    "chunks",  # (run, chunks) -> chunks: filter the reply before it is streamed or stored
    "reply",  # (run, message): add metadata, before it is stored
    "arguments",  # (run, record, tool, arguments) -> arguments: before they are validated
    "event",  # (run, value) -> value: of a custom event
    "call_context",  # (call) -> context manager | None: around the tool's function
    "returned",  # (call, value): observer, in the tool's own context, once an action is committed
    "transition",  # (change, run): the status changed, in this transaction
    "fork",  # (change, thread, copy)
    "sweep",  # ()
    "drain",  # (): the process is about to exit, perhaps without running `stop`
    "reset",  # (): a test has emptied the tables
    "export",  # (scope) -> (name, rows) pairs
    "erase",  # (scope, thread_ids | None)
)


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
    """The hooks of a host's plugin. A misspelt one would be a guard that is never called."""
    hooks = [host_hook(*hook) for hook in hooks_of(plugin, HOST_HOOKS)]
    missing = [name for name in HOST_HOOKS if not callable(getattr(plugin, name, None))]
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


def hooks_of(plugin: object, names: Iterable[str]) -> Iterator[Hook]:
    """A plugin is any object with methods named after hooks.

    Its ``priority`` is that of all its hooks, but for those named in its ``priorities``.
    """
    priority, priorities = getattr(plugin, "priority", 0), getattr(plugin, "priorities", {})
    for name in names:
        if callable(method := getattr(plugin, name, None)):
            yield Hook(name, method, priorities.get(name, priority))


class Hooks:
    def __init__(self, hooks: Iterable[Hook] = (), on_error: Function | None = None) -> None:
        self._on_error = on_error
        self._functions: dict[str, list[Function]] = {n: [] for n in HOST_HOOKS + FEATURE_HOOKS}
        for hook in sorted(hooks, key=lambda hook: -hook.priority):
            self._functions[hook.name].append(hook.function)
        self._functions["stop"].reverse()

    def __getitem__(self, name: str) -> list[Function]:
        return self._functions[name]

    def first(self, name: str, *arguments: Any) -> Any:
        """The first answer that is not ``None``."""
        for function in self._functions[name]:
            if (answer := function(*arguments)) is not None:
                return answer
        return None

    def pipe(self, name: str, *arguments: Any) -> Any:
        """The last argument, once each hook in turn has had it and returned it."""
        *fixed, value = arguments
        for function in self._functions[name]:
            value = function(*fixed, value)
        return value

    def observe(self, name: str, *arguments: Any) -> None:
        """Call hooks that cannot veto: one that fails is reported and changes nothing."""
        for function in self._functions[name]:
            try:
                function(*arguments)
            except Exception as error:
                self.report(name, error)

    def report(self, name: str, error: Exception) -> None:
        log.error("A %s hook failed.", name, exc_info=error)
        if self._on_error:
            try:
                self._on_error(name, error)
            except Exception:
                log.exception("The hook error handler failed.")
