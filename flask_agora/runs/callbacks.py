"""Reads what a host's callback returns, which is often not quite what was asked for."""

import functools
import inspect
import json
from collections.abc import Iterator

from pydantic import BaseModel
from sqlalchemy import ClauseElement, Executable
from werkzeug.wrappers import Response

from flask_agora.errors import ConfigurationError

_PRINT_THEIR_INSIDES = (BaseModel, ClauseElement, Executable)
"""Their ``str`` is all their fields, or SQL."""


def name_of(function: object) -> str:
    """Also of a partial or a callable object, which have no ``__name__``."""
    while isinstance(function, functools.partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__))


def is_text(value: object) -> bool:
    """A string, or a lazy one such as a translation, which has a string's methods."""
    return isinstance(value, str) or hasattr(value, "casefold")


def has_text(value: object) -> bool:
    """Whether its ``str`` is meant for people, as that of a number, a date or a URL is."""
    if is_text(value) or isinstance(value, int | float):
        return True
    return not isinstance(value, _PRINT_THEIR_INSIDES) and str(value) != repr(value)


def as_text(value: object, source: str) -> str:
    """Text for a model or a page, never a ``repr``. Call it in the host's context.

    ``None`` and ``False`` are no text, several texts are lines, and other plain data is JSON.
    """
    if value is None or value is False:
        return ""
    if isinstance(value, Iterator):
        value = list(value)
    if isinstance(value, list | tuple) and all(map(is_text, value)):
        return "\n".join(_plain(line, source) for line in value)
    if isinstance(value, dict | list | tuple):
        return json.dumps(value, ensure_ascii=False, default=lambda item: _plain(item, source))
    return _plain(value, source)


def _plain(value: object, source: str) -> str:
    if has_text(value):
        return str.__str__(str(value))  # Not a subclass, such as Markup, which escapes on joining.
    require_run(value, source)
    raise ConfigurationError(
        f"{source} gave a value of the type {type(value).__name__}, where text is needed. "
        "Build a string from the fields that may be shown."
    )


def as_verdict(value: object, source: str) -> bool:
    """Yes or no. It raises for what is true to Python whatever the guard meant."""
    require_run(value, source)
    # Such as (False, "why") or ("Forbidden", 403). A tuple of roles is an ordinary truth value.
    is_pair = isinstance(value, tuple) and not all(isinstance(item, str) for item in value)
    if is_pair or isinstance(value, Iterator | Response) or inspect.isroutine(value):
        raise ConfigurationError(
            f"{source} gave a value of the type {type(value).__name__}. Return True or False."
        )
    return bool(value)


def require_run(result: object, source: str) -> None:
    """Raise if the call only made a coroutine or a generator, so that its body has not run."""
    if inspect.iscoroutine(result):
        result.close()
    if inspect.isawaitable(result) or inspect.isgenerator(result) or inspect.isasyncgen(result):
        raise ConfigurationError(
            f"{source} gave a {type(result).__name__}, which nothing runs. Use a plain function."
        )
