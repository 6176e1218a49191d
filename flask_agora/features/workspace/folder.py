"""A thread's folder, as the host reads and writes it.

Commands control what is in it. So each step of a path is opened from the one before and never
through a link: checking a path first and opening it afterwards would be a race.
"""

import errno
import hashlib
import os
import re
import secrets
import shutil
import stat
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from flask_agora.features.workspace import tree
from flask_agora.features.workspace.sandbox import MOUNT_POINT
from flask_agora.features.workspace.settings import WorkspaceLimits
from flask_agora.values.errors import ToolError

_SNAPSHOT_FILES = 50
_SNAPSHOT_PATH_LENGTH = 200
_NOT_A_FOLDER = "leads through a link or a file; links are not followed"
_PROBLEMS = {
    errno.ENOENT: "does not exist",
    errno.ELOOP: "is a link; links are not followed",
    errno.ENOTDIR: _NOT_A_FOLDER,
    errno.EISDIR: "is a folder",
    errno.ENXIO: "is not a regular file",
    errno.EACCES: "is closed by its permissions; change them with chmod",
    errno.ENAMETOOLONG: "has too long a name",
}


@dataclass(frozen=True, slots=True)
class File:
    path: str
    size: int
    modified_ns: int


class Folder:
    """Nothing is made on disk until something is written or run."""

    def __init__(self, root: Path, thread_id: str, limits: WorkspaceLimits) -> None:
        self.path = root.absolute() / hashlib.sha256(thread_id.encode()).hexdigest()[:32]
        self.limits = limits

    def create(self) -> Path:
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.path.mkdir(mode=0o700, exist_ok=True)
        return self.path

    def remove(self) -> None:
        if not self.path.exists():
            return
        # shutil.rmtree gives up on folders that are closed or nested very deeply.
        subprocess.run(["chmod", "-R", "u+rwX", self.path], capture_output=True, check=False)
        subprocess.run(["rm", "-rf", self.path], capture_output=True, check=True)

    def files(self) -> list[File]:
        """The regular files, in order of path."""
        return [
            File("/".join(entry.parts), entry.status.st_size, entry.status.st_mtime_ns)
            for entry in tree.walk(self.path)
            if stat.S_ISREG(entry.status.st_mode)
        ]

    def open(self, path: str) -> BinaryIO:
        """Open a regular file for reading."""
        with self._parent_of(path) as (parent, name):
            # Without O_NONBLOCK, opening a named pipe would wait for ever.
            descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
            mode = os.fstat(descriptor).st_mode
            if not stat.S_ISREG(mode):
                os.close(descriptor)
                raise OSError(errno.EISDIR if stat.S_ISDIR(mode) else errno.ENXIO, name)
            return os.fdopen(descriptor, "rb")

    def write(self, path: str, content: bytes) -> File:
        """Create or replace a file, whole or not at all."""
        self._check_room(split(path), len(content))
        self.create()
        with self._parent_of(path, create=True) as (parent, name):
            mode = _mode_to_keep(parent, name)
            draft = f".draft-{secrets.token_hex(8)}"
            descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=parent)
            try:
                with os.fdopen(descriptor, "wb") as file:
                    file.write(content)
                os.replace(draft, name, src_dir_fd=parent, dst_dir_fd=parent)
            finally:
                with suppress(FileNotFoundError):
                    os.unlink(draft, dir_fd=parent)
        return File("/".join(split(path)), len(content), time.time_ns())

    def opened(self) -> Iterator[tuple[File, BinaryIO]]:
        """Each file that can be read, open until the next is asked for."""
        for file in self.files():
            try:
                source = self.open(file.path)
            except ToolError:
                continue
            with source:
                yield file, source

    def copy_to(self, other: "Folder") -> None:
        """Copy the regular files into a folder in which no command has run yet."""
        room = self.limits.disk_bytes
        for file, source in self.opened():
            if (room := room - file.size) < 0:
                return
            target = other.create() / file.path
            target.parent.mkdir(parents=True, exist_ok=True)
            with target.open("xb") as copy:
                shutil.copyfileobj(source, copy)
            target.chmod(os.fstat(source.fileno()).st_mode & 0o777 | 0o600)

    def add_upload(self, filename: str, content: bytes) -> str:
        """Put an upload under ``uploads/`` without replacing another file, and return its path."""
        plain = re.sub(r"[^\w.-]", "_", re.split(r"[/\\]", filename)[-1]).lstrip(".-")
        name = PurePosixPath(plain.encode()[-200:].decode(errors="ignore") or "upload")
        taken = {file.path for file in self.files()}
        path, copy = f"uploads/{name}", 1
        while path in taken:
            with self.open(path) as existing:
                if existing.read(len(content) + 1) == content:
                    return path
            copy += 1
            path = f"uploads/{name.stem}-{copy}{name.suffix}"
        self.write(path, content)
        return path

    def snapshot(self) -> str:
        """The list of files that goes into the model's context."""
        files = sorted(self.files(), key=lambda file: file.path.count("/"))
        if not files:
            return f"Your workspace, {MOUNT_POINT}, is empty."
        lines = [f"Files in your workspace, {MOUNT_POINT}:"]
        for file in files[:_SNAPSHOT_FILES]:
            lines.append(f"- {shown(file.path[:_SNAPSHOT_PATH_LENGTH])} ({file.size} bytes)")
        if len(files) > _SNAPSHOT_FILES:
            lines.append(f"There are {len(files) - _SNAPSHOT_FILES} more; find them with Glob.")
        return "\n".join(lines)

    def _check_room(self, parts: tuple[str, ...], size: int) -> None:
        others = [entry for entry in tree.walk(self.path) if entry.parts != parts]
        needed = tree.Size(
            size + sum(tree.footprint(entry.status) for entry in others),
            len(parts) + sum(entry.parts != parts[: len(entry.parts)] for entry in others),
            len(parts),
        )
        if needed.exceeds(tree.Size.allowed_by(self.limits)):
            raise ToolError(f"There is no room for this file. {describe_room(self.limits)}")

    @contextmanager
    def _parent_of(self, path: str, *, create: bool = False) -> Iterator[tuple[int, str]]:
        *folders, name = split(path) or (".",)
        parent = None
        try:
            parent = tree.open_directory(self.path)
            for folder in folders:
                if create:
                    with suppress(FileExistsError):
                        os.mkdir(folder, dir_fd=parent)
                previous, parent = parent, tree.open_directory(folder, parent)
                os.close(previous)
            yield parent, name
        except OSError as error:
            if error.errno not in _PROBLEMS:
                raise
            raise ToolError(f"{shown(path)} {_PROBLEMS[error.errno]}.") from None
        finally:
            if parent is not None:
                os.close(parent)


def split(path: str) -> tuple[str, ...]:
    """The steps of a path that is relative to the workspace or starts with ``/workspace``."""
    if re.search("[\0\ud800-\udfff]", path):
        raise ToolError(f"{shown(path)} holds a character that no path may have.")
    full = PurePosixPath(MOUNT_POINT, path)
    if ".." in full.parts or not full.is_relative_to(MOUNT_POINT):
        raise ToolError(
            f"{shown(path)} is refused: give a path inside {MOUNT_POINT}, without '..'."
        )
    return full.relative_to(MOUNT_POINT).parts


def shown(path: str) -> str:
    """A path on one line: a name may hold line breaks, or bytes that are not text."""
    return path if path.isprintable() else repr(path)


def describe_room(limits: WorkspaceLimits) -> str:
    return (
        f"The workspace holds at most {limits.disk_mb} MB in {limits.files} files, "
        f"{tree.MAX_DEPTH - 1} levels deep. Delete what you do not need."
    )


def _mode_to_keep(parent: int, name: str) -> int:
    try:
        mode = os.stat(name, dir_fd=parent, follow_symlinks=False).st_mode
    except FileNotFoundError:
        return 0o644
    if stat.S_ISLNK(mode):
        raise OSError(errno.ELOOP, name)
    if stat.S_ISDIR(mode):
        raise OSError(errno.EISDIR, name)
    return mode & 0o777
