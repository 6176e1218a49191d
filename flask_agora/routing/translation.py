"""Translates through the host's Flask-Babel or a fork of it. Falls back to English on errors."""

import functools
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from flask import current_app, request

log = logging.getLogger(__name__)

_PACKAGES = ("flask_babel", "flask_babelplus", "flask_babelex")
"""Each registers as ``app.extensions["babel"]``, and fails on another's state."""


def _babel() -> Any:
    for base in type(current_app.extensions.get("babel")).__mro__:
        if (package := base.__module__.partition(".")[0]) in _PACKAGES:
            return sys.modules[package]
    return None


@functools.lru_cache(maxsize=100)
def _warn_once(error: str) -> None:
    log.warning("Translation failed, so English is shown: %s", error, exc_info=True)


def translate(text: str, **values: object) -> str:
    """The result is text, and is escaped."""
    if babel := _babel():
        try:
            translated = str(babel.gettext(text))
            return translated % values if values else translated
        except Exception as error:
            _warn_once(repr(error))
    return text % values if values else text


def locale() -> str:
    if babel := _babel():
        try:
            return str(babel.get_locale() or "en")
        except Exception as error:
            _warn_once(repr(error))
    return "en"


@contextmanager
def speaking(name: str) -> Iterator[None]:
    """Translate into this `locale`, inside the stand-in request of a stream."""
    babel = _babel()
    if babel and babel.__name__ == "flask_babel":
        with babel.force_locale(name):
            yield
        return
    if babel:
        # Flask-BabelPlus's `force_locale` replaces the selector of every request in the process.
        request.babel_locale = import_module("babel").Locale.parse(name)  # type: ignore[attr-defined]
    yield
