"""``AGORA_RETENTION``."""

from typing import Annotated

from pydantic import Field

from flask_agora.host.settings.base import Section

Days = Annotated[float, Field(strict=True, gt=0, allow_inf_nan=False)]


class Retention(Section):
    days: Days | None = None
    tenants: dict[str, Days | None] = Field(default_factory=dict)
    deleted_days: float | None = Field(default=0, strict=True, ge=0, allow_inf_nan=False)
    audit_days: Days | None = None


class RetentionSettings(Section):
    retention: Retention | None = None
