"""Proxies to what a tool or a hook is working for."""

from contextvars import ContextVar
from typing import Any, cast

from werkzeug.local import LocalProxy

from flask_agora.actors import Actor

actor_var: ContextVar[Actor] = ContextVar("agora.actor")
run_var: ContextVar[Any] = ContextVar("agora.run")
call_var: ContextVar[Any] = ContextVar("agora.call")


def _proxy(variable: ContextVar[Any], name: str) -> Any:
    return LocalProxy(variable, unbound_message=f"{name} is set only inside a tool or a hook.")


current_actor = cast(Actor, _proxy(actor_var, "current_actor"))
current_run = _proxy(run_var, "current_run")
current_call = _proxy(call_var, "current_call")
