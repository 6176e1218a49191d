"""``AGORA_COMPACTION``."""

from collections.abc import Callable
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from flask_agora.host.settings.base import Count, Section, Share, Switch, Switchable


class Compaction(Section):
    trigger_tokens: Count = 150_000
    max_messages: Count | None = 500
    min_messages: Annotated[int, Field(strict=True, ge=0)] = 20
    keep: Annotated[Share, Field(le=0.5)] = 0.25
    micro_at: Share = 0.85
    full_at: Share = 0.92
    window: Count | None = None
    summarize: Switch | Callable[[str, str], str] = True
    model: Any = None
    instructions: str | None = None
    summary_tokens: Count = 2000

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.micro_at > self.full_at:
            raise ValueError("micro_at must not be above full_at")
        return self


class CompactionSettings(Section):
    compaction: Annotated[Compaction | None, Switchable] = Field(default_factory=Compaction)
