"""``AGORA_TIMESTAMPS``."""

from collections.abc import Callable
from datetime import datetime
from typing import Annotated, Any
from zoneinfo import ZoneInfo

from flask_agora.host.settings.base import Section, Switchable


class TimestampOptions(Section):
    time_zone: ZoneInfo | Callable[[Any], Any] | None = None
    format: str | Callable[[datetime], str | None] | None = None


class TimestampSettings(Section):
    timestamps: Annotated[TimestampOptions | None, Switchable] = None
