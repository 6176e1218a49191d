"""What ``rq worker`` calls."""

import functools
import os
from pkgutil import resolve_name

from flask import Flask, current_app, has_app_context
from flask.cli import ScriptInfo, load_dotenv

from flask_agora.runs.runtime import get_runtime


@functools.cache
def _find_app() -> Flask:
    """As the ``flask`` command does: ``FLASK_APP``, then ``wsgi.py``, then ``app.py``."""
    load_dotenv()
    return ScriptInfo(app_import_path=os.environ.get("FLASK_APP")).load_app()


def perform(job: str, *ids: str) -> None:
    runtime = get_runtime(current_app if has_app_context() else _find_app())
    try:
        with runtime.tasks.settled():
            resolve_name(job)(runtime, *ids)
    finally:
        # RQ ends the process with os._exit, which skips the draining at exit.
        runtime.drain(runtime.settings.drain_seconds)
