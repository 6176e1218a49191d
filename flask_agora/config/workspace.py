"""Settings of ``AGORA_WORKSPACE``."""

from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt, field_validator


class WorkspaceLimits(BaseModel):
    """What one command, and the folder that it works in, may use."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    seconds: PositiveFloat = 60
    memory_mb: int = Field(default=512, ge=32)
    processes: int = Field(default=64, ge=8)
    """Threads count as processes."""
    disk_mb: PositiveInt = 256
    files: PositiveInt = 10_000
    """Folders and links count as files."""
    output_bytes: int = Field(default=30_000, ge=1000)
    """How much of a tool's output the model reads."""

    @property
    def memory_bytes(self) -> int:
        return self.memory_mb * 2**20

    @property
    def disk_bytes(self) -> int:
        return self.disk_mb * 2**20


class WorkspaceSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    root: Path | None = None
    """Holds a folder for each thread. By default it is in the instance folder."""
    limits: WorkspaceLimits = WorkspaceLimits()
    python: str = "python3"
    """The interpreter behind the ``Python`` tool, as a command sees it."""
    read_only: tuple[Path, ...] = ()
    """Further host paths that every command may read, such as a virtual environment."""

    @field_validator("read_only")
    @classmethod
    def _absolute(cls, paths: tuple[Path, ...]) -> tuple[Path, ...]:
        for path in paths:
            if not path.is_absolute():
                raise ValueError(f"{path} must be an absolute path")
        return paths
