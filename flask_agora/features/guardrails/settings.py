"""``AGORA_GUARDRAILS``."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StringConstraints, model_validator

from flask_agora.host.settings.base import Count, OneOrMany, Section, Share, Switch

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


class GuardrailSettings(Section):
    guardrails: tuple[Guardrail, ...] = ()
