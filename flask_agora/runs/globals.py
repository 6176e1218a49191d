"""Context-local proxies, such as ``current_run``, for tools and hooks."""

from contextvars import ContextVar
from typing import Any

from werkzeug.local import LocalProxy

from flask_agora.runs.active import ActiveRun, actor_var, run_var
from flask_agora.runs.active_call import ActiveCall, call_var
from flask_agora.values.actors import Actor


def _proxy(variable: ContextVar[Any], name: str) -> Any:
    return LocalProxy(variable, unbound_message=f"{name} is set only inside a tool or a hook.")


current_actor: Actor = _proxy(actor_var, "current_actor")
current_run: ActiveRun = _proxy(run_var, "current_run")
current_call: ActiveCall = _proxy(call_var, "current_call")
