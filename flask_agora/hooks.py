"""The points at which a host's plugins and this package's features join in."""

import logging
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from flask_agora.errors import ConfigurationError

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

Function = Callable[..., Any]


class Hook(NamedTuple):
    name: str
    function: Function
    priority: int = 0
    """Higher runs first; ties run in the order of registration."""


def host_hook(name: str, function: Function, priority: int) -> Hook:
    if name not in HOST_HOOKS:
        raise ConfigurationError(f"{name!r} is not a hook. The hooks: {', '.join(HOST_HOOKS)}.")
    return Hook(name, function, priority)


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
