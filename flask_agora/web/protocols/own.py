"""A host's own views, behind the checks of ours."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

from flask import current_app

from flask_agora.routing.routes import Caller, Route
from flask_agora.web.guard import guarded

View = Callable[..., Any]


def own_view(view: View, decorators: Iterable[View]) -> View:
    def with_actor(caller: Caller, /, **values: Any) -> Any:
        return view(caller.actor, **values)

    # The host has routed the request already, so the method and the rule are not used.
    route = Route("", "", with_actor)

    @functools.wraps(view)
    def checked(**values: Any) -> Any:
        return guarded(route, current_app.extensions["agora"].settings)(**values)

    wrapped: View = checked
    for decorator in decorators:
        wrapped = decorator(wrapped)
    return wrapped
