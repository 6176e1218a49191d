"""Reads text or a verdict from what a host's callback returns."""

import inspect
import logging
from collections.abc import Iterator

from werkzeug.wrappers import Response

from flask_agora.host.functions import Function, finished, name_of
from flask_agora.host.json_values import NotJson, is_text, text_of
from flask_agora.values.errors import ConfigurationError

log = logging.getLogger(__name__)


def as_text(value: object, source: str) -> str:
    """Text for a model or a page, never a ``repr``. Call it in the host's context.

    ``None`` and ``False`` are no text, several texts are lines, and other plain data is JSON.
    """
    if value is None or value is False:
        return ""
    if isinstance(value, Iterator):
        value = list(value)
    try:
        if isinstance(value, list | tuple) and all(map(is_text, value)):
            return "\n".join(map(text_of, value))
        return text_of(value)
    except NotJson as error:
        raise ConfigurationError(f"{source} must give text. {error}") from None


def verdict_of(guard: Function, *arguments: object) -> bool:
    return bool(plain_answer(guard, *arguments))


def fail_closed(what: str, guard: Function, *arguments: object) -> object:
    """The guard's answer, or ``False`` if it raises or gives no plain one."""
    try:
        return plain_answer(guard, *arguments)
    except Exception:
        log.exception("%s failed, so it refuses.", what)
        return False


def plain_answer(guard: Function, *arguments: object) -> object:
    """Call a guard. Raises for an answer that is truthy whatever the guard meant."""
    answer = finished(guard, guard(*arguments))
    # Such as (False, "why") or ("Forbidden", 403). A tuple of roles is an ordinary truth value.
    is_pair = isinstance(answer, tuple) and not all(isinstance(item, str) for item in answer)
    if is_pair or isinstance(answer, Iterator | Response) or inspect.isroutine(answer):
        raise ConfigurationError(
            f"{name_of(guard)} returned a {type(answer).__name__}. Return True or False."
        )
    return answer
