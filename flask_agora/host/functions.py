"""Inspects the host's functions, which may be decorated, partials or callable objects."""

import functools
import inspect
import sys
import threading
import typing
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import AbstractContextManager
from types import SimpleNamespace
from typing import Any

from werkzeug.local import LocalProxy

from flask_agora.values.errors import ConfigurationError, HostMistake

Function = Callable[..., Any]


class Unfinished(HostMistake):
    """A function returned before its work was done."""

    def __init__(self, name: str, value: object, *, began: bool) -> None:
        super().__init__(
            f"{name} returned a {type(value).__name__} instead of running to its end. "
            "Make it a plain function, with no async, yield or background thread."
        )
        self.began = began
        """Whether any of its body may have run."""


def innermost(function: Function) -> Function:
    """The function that was written, under any decorators and partials."""
    function = inspect.unwrap(function)
    return innermost(function.func) if isinstance(function, functools.partial) else function


def name_of(function: Function) -> str:
    inner = innermost(function)
    return str(getattr(function, "__name__", getattr(inner, "__name__", type(inner).__name__)))


def docstring_of(function: Function) -> str:
    has_own = function.__doc__ and function.__doc__ != functools.partial.__doc__
    return inspect.getdoc(function if has_own else innermost(function)) or ""


def parameters(function: Function) -> list[inspect.Parameter]:
    """The parameters, except those that a partial has bound, which a model must not override."""
    bound: set[str] = set()
    layer: Any = function
    while layer is not None:
        is_partial = isinstance(layer, functools.partial)
        bound.update(layer.keywords if is_partial else ())
        layer = layer.func if is_partial else getattr(layer, "__wrapped__", None)
    return [p for p in inspect.signature(function).parameters.values() if p.name not in bound]


def required_names(function: Function) -> list[str]:
    """The `parameters` that a caller must pass."""
    return [
        p.name for p in parameters(function) if p.default is p.empty and p.kind is not p.VAR_KEYWORD
    ]


def type_hints(function: Function) -> dict[str, Any]:
    """The hints of `parameters` only: the return type may be imported just for type checking."""
    inner = innermost(function)
    module = sys.modules.get(inner.__module__)
    names = getattr(inner, "__globals__", vars(module) if module else {})
    written = {p.name: p.annotation for p in parameters(function) if p.annotation is not p.empty}
    holder = SimpleNamespace(__annotations__=written)
    return typing.get_type_hints(holder, names, include_extras=True)


def call_with(function: Function, values: Mapping[str, Any]) -> Any:
    """Call the function with the tool arguments that its signature names."""
    wanted = parameters(function)
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in wanted):
        values = {p.name: values[p.name] for p in wanted if p.name in values}
    return finished(function, function(**values))


def _body(function: Function) -> Function:
    is_object = not (inspect.isroutine(function) or isinstance(function, type | functools.partial))
    return type(function).__call__ if is_object else function


def _is_async(function: Function) -> bool:
    body = _body(function)
    return inspect.iscoroutinefunction(body) or inspect.isasyncgenfunction(body)


def _yields(function: Function) -> bool:
    return inspect.isgeneratorfunction(_body(function))


def require_plain(function: Function, what: str, *, may_yield: bool = False) -> None:
    """Refuse an async or generator function. Under a decorator, only `finished` can tell."""
    if not callable(function):
        raise ConfigurationError(f"{what} must be a function, not {function!r}.")
    if _is_async(function) or (_yields(function) and not may_yield):
        kind = "an async function" if _is_async(function) else "a generator function"
        raise ConfigurationError(
            f"{what} is {kind}, so calling {name_of(function)} would not run it. "
            "Make it a plain function."
        )


def finished(function: Function, value: Any, *, may_yield: bool = False) -> Any:
    """Return the function's value, or raise `Unfinished` for a coroutine or the like."""
    # A proxy such as current_user has every special method, so it would pass for an awaitable.
    if value is None or type(value) in (str, bool, dict, list, LocalProxy):
        return value
    is_generator = inspect.isgenerator(value) and value.gi_code.co_name != "<genexpr>"
    inner = innermost(function)
    if (
        inspect.isawaitable(value)
        or inspect.isasyncgen(value)
        or (is_generator and not may_yield)
        or (isinstance(value, AbstractContextManager) and _yields(inner))
    ):
        if inspect.iscoroutine(value):
            value.close()  # Avoids a second warning, that the coroutine was never awaited.
        began = not (_is_async(inner) or _yields(inner))
        raise Unfinished(name_of(function), value, began=began)
    if isinstance(value, Future | threading.Thread):
        raise Unfinished(name_of(function), value, began=True)
    return value


def checked(function: Function, what: str, *, may_yield: bool = False) -> Function:
    """The function, made to raise where it would return a coroutine, which is truthy."""
    require_plain(function, what, may_yield=may_yield)

    @functools.wraps(function, updated=())
    def call(*arguments: Any) -> Any:
        return finished(function, function(*arguments), may_yield=may_yield)

    call.__name__ = name_of(function)
    return call
