"""``AGORA_TELEMETRY``."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from flask_agora.host.settings.base import Section, Switch


class TelemetryOptions(Section):
    console: Switch = False
    jsonl: Path | None = None
    otel: Any = False
    """``True`` for the global tracer provider, or a provider."""
    sinks: tuple[Callable[[dict[str, Any]], object], ...] = ()
    content: Switch = False


class TelemetrySettings(Section):
    telemetry: TelemetryOptions | None = None
