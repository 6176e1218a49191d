"""Settings for what the model sees: compaction, timestamps, guardrails, memory and skills."""

from collections.abc import Callable
from datetime import datetime
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, Field, StringConstraints, model_validator

from flask_agora.config.base import Count, Section, Share, Switch, Switchable

Stage = Literal["input", "output", "tool_arguments", "tool_result", "tool_description"]
DetectorName = Literal[
    "pii",
    "email",
    "phone",
    "credit_card",
    "iban",
    "ssn",
    "cpf",
    "cnpj",
    "ip_address",
    "secrets",
    "injection",
    "tool_poisoning",
]
Word = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
OneOrMany = BeforeValidator(lambda value: [value] if isinstance(value, str | PathLike) else value)


def _as_folders(value: Any) -> Any:
    return {"folders": value} if isinstance(value, str | PathLike | list | tuple) else value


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


class Timestamps(Section):
    time_zone: ZoneInfo | Callable[[Any], Any] | None = None
    format: str | Callable[[datetime], str | None] | None = None


class Memory(Section):
    max_memories: Count = 20
    max_chars: Count = 240
    remember: Switch = True
    anonymous: Switch = False


class Skills(Section):
    folders: Annotated[list[Path], OneOrMany] = Field(default_factory=list)
    max_skills: Count = 50
    anonymous: Switch = False


class Guardrail(Section):
    """One entry of ``AGORA_GUARDRAILS``."""

    name: Word | None = None
    detect: Annotated[list[DetectorName], OneOrMany] = Field(default_factory=list)
    regex: str | None = None
    keywords: Annotated[list[Word], OneOrMany] = Field(default_factory=list)
    function: Callable[[str], Any] | None = None
    action: Literal["allow", "log", "redact", "approve", "block"] = "redact"
    on: Annotated[list[Stage], OneOrMany] = Field(default_factory=list)
    tools: Annotated[list[Word], OneOrMany] | None = None
    when: Callable[[Any], bool] | None = None
    message: str | None = None
    restore: Annotated[list[Word], OneOrMany] = Field(default_factory=list)
    reveal: Switch = False
    max_length: Count | None = None
    regions: Annotated[list[str], OneOrMany] = Field(default_factory=lambda: ["US"])
    threshold: Share = 0.5

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if not (self.detect or self.regex or self.keywords or self.function):
            raise ValueError("a guardrail needs 'detect', 'regex', 'keywords' or 'function'")
        if self.action == "approve" and self.on not in ([], ["tool_arguments"]):
            raise ValueError("only a call can be approved: set 'on' to 'tool_arguments'")
        if (self.restore or self.reveal) and self.action != "redact":
            raise ValueError("'restore' and 'reveal' go with the action 'redact'")
        self.on[:] = self.on or self._default_stages()
        return self

    def _default_stages(self) -> list[Stage]:
        kinds = set(self.detect)
        if self.action == "approve":
            return ["tool_arguments"]
        if kinds == {"tool_poisoning"}:
            return ["tool_description"]
        if kinds and kinds <= {"injection", "tool_poisoning"}:
            return ["input", "tool_result", "tool_description"]
        if self.tools is not None:
            return ["tool_arguments", "tool_result"]
        return ["input", "output", "tool_arguments", "tool_result"]


class ContextSettings(Section):
    compaction: Annotated[Compaction | None, Switchable] = Field(default_factory=Compaction)
    timestamps: Annotated[Timestamps | None, Switchable] = None
    guardrails: tuple[Guardrail, ...] = ()
    memory: Annotated[Memory | None, Switchable] = None
    skills: Annotated[Skills, BeforeValidator(_as_folders)] = Field(default_factory=Skills)
