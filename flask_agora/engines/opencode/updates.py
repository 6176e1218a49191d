"""What happens in an OpenCode turn, in the terms that the engine needs."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from flask_agora.values.cost import Usage


@dataclass(frozen=True, slots=True)
class Delta:
    text: str
    reasoning: bool


@dataclass(frozen=True, slots=True)
class FinishedText:
    """A piece of the answer, once it is whole."""

    id: str
    text: str


@dataclass(frozen=True, slots=True)
class ToolCall:
    """Reported when its arguments are complete, and again when it has a result."""

    id: str
    name: str
    arguments: dict[str, Any]
    result: str | None
    failed: bool

    @classmethod
    def from_part(cls, part: dict[str, Any]) -> "ToolCall":
        state = part["state"]
        result = state.get("output", state.get("error"))
        failed = state["status"] == "error"
        return cls(part["callID"], part["tool"], state["input"], result, failed)


@dataclass(frozen=True, slots=True)
class Permission:
    """The turn waits for the client's ``allow`` or ``reject``. One call can ask several times."""

    id: str
    call_id: str


@dataclass(frozen=True, slots=True)
class FinishedStep:
    """A model call that has ended, along with its tool calls."""

    id: str
    model: str
    usage: Usage | None
    """``None`` if the call broke off, since OpenCode then reports zeros."""
    finish: str | None
    """Such as ``stop`` or ``length``. A turn that ends on ``tool-calls`` was cut short."""
    error: str | None
    """OpenCode's name for what went wrong, such as ``MessageAbortedError`` or ``APIError``."""

    @classmethod
    def from_message(cls, info: dict[str, Any]) -> "FinishedStep":
        tokens = info["tokens"]
        usage = Usage(
            input_tokens=tokens["input"],
            output_tokens=tokens["output"] + tokens["reasoning"],
            cache_read_tokens=tokens["cache"]["read"],
            cache_write_tokens=tokens["cache"]["write"],
            # A model that OpenCode has no price for costs 0 there.
            reported_cost=Decimal(str(info["cost"])) or None,
        )
        error = info.get("error", {}).get("name")
        known = usage if usage.total_tokens else None
        return cls(info["id"], info["modelID"], known, info.get("finish"), error)


@dataclass(frozen=True, slots=True)
class Heartbeat:
    """Comes every 10 s, however quiet the turn is."""


Update = Delta | FinishedText | ToolCall | Permission | FinishedStep | Heartbeat
