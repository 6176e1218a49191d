"""Settings of retention and telemetry."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from flask_agora.config.base import Section, Switch

Days = Annotated[float, Field(strict=True, gt=0, allow_inf_nan=False)]


class Retention(Section):
    days: Days | None = None
    tenants: dict[str, Days | None] = Field(default_factory=dict)
    deleted_days: float | None = Field(default=0, strict=True, ge=0, allow_inf_nan=False)
    audit_days: Days | None = None


class Telemetry(Section):
    console: Switch = False
    jsonl: Path | None = None
    otel: Any = False
    """``True`` for the global tracer provider, or a provider."""
    sinks: tuple[Callable[[dict[str, Any]], object], ...] = ()
    content: Switch = False


class OperationsSettings(Section):
    telemetry: Telemetry | None = None
    retention: Retention | None = None
