"""Settings of ``AGORA_WORKSPACE``."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from flask_agora.host.settings.base import Count, OneOrMany, Seconds, Section, Switchable


class WorkspaceLimits(Section):
    """What one command, and the folder that it works in, may use."""

    seconds: Seconds = 60
    memory_mb: int = Field(default=512, ge=32)
    processes: int = Field(default=64, ge=8)
    """Threads count as processes."""
    disk_mb: Count = 256
    files: Count = 10_000
    """Folders and links count as files."""
    output_bytes: int = Field(default=30_000, ge=1000)
    """How much of a tool's output the model reads."""

    @property
    def memory_bytes(self) -> int:
        return self.memory_mb * 2**20

    @property
    def disk_bytes(self) -> int:
        return self.disk_mb * 2**20


def _absolute(path: Path) -> Path:
    if not path.is_absolute():
        raise ValueError(f"{path} must be an absolute path")
    return path


def _sandbox(value: Any) -> Any:
    if isinstance(value, type) or not {"check", "run"} <= set(dir(value)):
        raise ValueError("it must be an object with the methods check() and run(command)")
    return value


class WorkspaceOptions(Section):
    root: Path = Path("agora-workspaces")
    """Holds a folder for each thread. A relative path is in the instance folder."""
    limits: WorkspaceLimits = WorkspaceLimits()
    python: str = "python3"
    """The interpreter behind the ``Python`` tool, as a command sees it."""
    read_only: Annotated[tuple[Annotated[Path, AfterValidator(_absolute)], ...], OneOrMany] = ()
    """Further host paths that every command may read, such as a virtual environment."""
    sandbox: Annotated[Any, AfterValidator(_sandbox)] = None


class WorkspaceSettings(Section):
    workspace: Annotated[WorkspaceOptions | None, Switchable] = None
