"""What the workspace asks of a sandbox."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

from flask_agora.features.workspace.settings import WorkspaceLimits

MOUNT_POINT = "/workspace"

StopReason = Literal["time", "memory", "disk", "output", "cancelled"]


@dataclass(frozen=True, slots=True)
class Command:
    argv: Sequence[str]
    folder: Path
    """The host folder that the command sees, and starts in, as ``/workspace``."""
    limits: WorkspaceLimits
    stdin: bytes = b""
    cancelled: Callable[[], bool] = lambda: False
    """Poll this, and stop the command once it is true."""


@dataclass(frozen=True, slots=True)
class Outcome:
    output: str
    """Standard output and error as they were interleaved, cut to ``limits.output_bytes``."""
    exit_code: int | None
    """``None`` if the command was stopped."""
    stopped: StopReason | None = None


class Sandbox(Protocol):
    def check(self) -> None:
        """Raise ``ConfigurationError`` unless commands can be isolated on this machine."""

    def run(self, command: Command) -> Outcome:
        """Run a command within its limits, and return once none of its processes is left."""
