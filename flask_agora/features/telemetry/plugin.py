"""Turns signals into flat events for sinks: the console, a file, OpenTelemetry or the host's."""

import functools
import logging
import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from blinker import NamedSignal
from flask import Flask

from flask_agora import signals
from flask_agora.features.telemetry import sinks
from flask_agora.features.telemetry.describing import Describer, Happening, Traced
from flask_agora.features.telemetry.settings import TelemetrySettings
from flask_agora.host.functions import finished
from flask_agora.runs.active_call import ActiveCall
from flask_agora.runs.hook_protocols import OnProcess, OnSend, WrapsCalls
from flask_agora.runs.submission import Submission
from flask_agora.store.database import Store
from flask_agora.values.errors import ConfigurationError

if TYPE_CHECKING:
    from flask_agora.features.telemetry.spans import Spans

log = logging.getLogger(__name__)


class Telemetry(OnSend, WrapsCalls, OnProcess):
    def __init__(self, app: Flask, section: TelemetrySettings, store: Store) -> None:
        settings = section.telemetry
        assert settings
        self._pid = os.getpid()
        self._describer = Describer(store, content=settings.content)
        self._spans = _load_spans(settings.otel) if settings.otel else None
        self._sinks: list[Callable[[Any], object]] = list(settings.sinks)
        if settings.console:
            self._sinks.append(sinks.to_console)
        if settings.jsonl:
            path = Path(app.instance_path, settings.jsonl)
            self._sinks.append(functools.partial(sinks.to_file, path))
        self._receivers = {
            signal: functools.partial(self._receive, name)
            for name, signal in vars(signals).items()
            if isinstance(signal, NamedSignal)
        }

    def start(self, app: Flask) -> None:
        for signal, receiver in self._receivers.items():
            signal.connect(receiver, app)

    def stop(self, app: Flask) -> None:
        for signal, receiver in self._receivers.items():
            signal.disconnect(receiver)

    def send(self, submission: Submission) -> None:
        if self._spans and (origin := self._spans.current()):
            Traced(submission).traceparent = origin

    def call_context(self, call: ActiveCall) -> AbstractContextManager[Any] | None:
        if self._spans is None:
            return None
        try:
            return self._spans.inside(self._describer.place(call.record.run_id), call.record.id)
        except Exception:
            log.exception("Could not put a call in its trace.")
            return None

    def drain(self) -> None:
        if self._spans:
            self._spans.flush()

    def _receive(self, name: str, app: Flask, **payload: Any) -> None:
        """Never raises, or a settled approval would be signalled again to everybody."""
        # A forked child has its own plugin, and must ignore the one that it inherited.
        if self._pid != os.getpid():
            return
        try:
            happening: Happening = getattr(self._describer, name)(**payload)
        except Exception:
            log.exception("Could not describe %s.", name)
            return
        deliveries: list[Callable[[], object]] = [
            functools.partial(sink, happening.event(name)) for sink in self._sinks
        ]
        if self._spans:
            deliveries.append(functools.partial(self._spans.add, name, happening))
        for deliver in deliveries:
            try:
                finished(deliver, deliver())
            except Exception:
                log.exception("A telemetry sink failed on %s.", name)


def _load_spans(provider: Any) -> "Spans":
    try:
        from flask_agora.features.telemetry.spans import Spans
    except ImportError as error:
        raise ConfigurationError(
            "AGORA_TELEMETRY['otel'] needs OpenTelemetry: pip install 'flask-agora[otel]'."
        ) from error
    return Spans(None if provider is True else provider)
