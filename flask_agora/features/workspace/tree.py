"""Walks a folder that a command may be changing, without ever following a link."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from flask_agora.features.workspace.settings import WorkspaceLimits

MAX_DEPTH = 40
_DIRECTORY = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_REPLACED = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


@dataclass(frozen=True, slots=True)
class FolderEntry:
    parts: tuple[str, ...]
    status: os.stat_result
    parent: int
    """The open folder that holds the entry, valid until the walk moves on."""


@dataclass(frozen=True, slots=True)
class Size:
    bytes: int = 0
    files: int = 0
    depth: int = 0

    @classmethod
    def allowed_by(cls, limits: WorkspaceLimits) -> "Size":
        return cls(limits.disk_bytes, limits.files, MAX_DEPTH - 1)

    def exceeds(self, other: "Size") -> bool:
        return self.bytes > other.bytes or self.files > other.files or self.depth > other.depth

    def at_least(self, other: "Size") -> "Size":
        return Size(
            max(self.bytes, other.bytes), max(self.files, other.files), max(self.depth, other.depth)
        )


def open_directory(name: str | Path, parent: int | None = None) -> int:
    try:
        return os.open(name, _DIRECTORY, dir_fd=parent)
    except PermissionError:
        # A command could otherwise hide files from the disk limit with chmod. Python reports
        # a link in this place with either of these two errors.
        with suppress(NotImplementedError, ValueError):
            os.chmod(name, 0o700, dir_fd=parent, follow_symlinks=False)
        return os.open(name, _DIRECTORY, dir_fd=parent)


def walk(folder: Path) -> Iterator[FolderEntry]:
    """Everything in the folder down to ``MAX_DEPTH``, in order of name."""
    return _walk(folder, None, ())


def _walk(name: str | Path, parent: int | None, parts: tuple[str, ...]) -> Iterator[FolderEntry]:
    try:
        directory = open_directory(name, parent)
    except OSError as error:
        if error.errno in _REPLACED:
            return
        raise
    try:
        if os.fstat(directory).st_mode & 0o700 != 0o700:
            os.fchmod(directory, 0o700)
        for child in sorted(os.listdir(directory)):
            try:
                status = os.stat(child, dir_fd=directory, follow_symlinks=False)
            except FileNotFoundError:
                continue
            yield FolderEntry((*parts, child), status, directory)
            if stat.S_ISDIR(status.st_mode) and len(parts) + 1 < MAX_DEPTH:
                yield from _walk(child, directory, (*parts, child))
    finally:
        os.close(directory)


def footprint(status: os.stat_result) -> int:
    """A sparse file counts at its full length, and a preallocated one at its blocks."""
    return max(status.st_size, status.st_blocks * 512)


def measure(folder: Path) -> Size:
    used = files = depth = 0
    for entry in walk(folder):
        used += footprint(entry.status)
        files += 1
        depth = max(depth, len(entry.parts))
    return Size(used, files, depth)
