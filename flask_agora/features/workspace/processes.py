"""The processes of one sandbox, watched from outside through ``/proc``."""

import os
import re
import signal
import stat
import time
from collections.abc import Iterator
from contextlib import suppress

from flask_agora.features.workspace.tree import footprint

_MEMORY = re.compile(rb"^(?:RssAnon|RssShmem|VmSwap):\s+(\d+) kB", re.MULTILINE)
_ZOMBIE = re.compile(rb"^State:\s+Z", re.MULTILINE)
_SECONDS_TO_DIE = 10


class Processes:
    """A PID namespace, named by the host's id for its first process."""

    def __init__(self, first: int) -> None:
        self._first = first
        # Unlike the pid, this descriptor can never be reused for another process.
        self._handle = os.open(f"/proc/{first}", os.O_RDONLY | os.O_DIRECTORY)

    def memory(self) -> int:
        statuses = (self._read(f"{process}/status") for process in self._members())
        return 1024 * sum(int(size) for status in statuses for size in _MEMORY.findall(status))

    def unnamed_bytes(self) -> int:
        """The size of files that are open but deleted, which no walk of the folder finds."""
        sizes = {}
        for process in self._members():
            for descriptor in self._list(f"{process}/fd"):
                with suppress(OSError):
                    status = os.stat(f"{process}/fd/{descriptor}", dir_fd=self._handle)
                    if stat.S_ISREG(status.st_mode) and status.st_nlink == 0:
                        sizes[status.st_dev, status.st_ino] = footprint(status)
        return sum(sizes.values())

    def end(self) -> None:
        """Kill the first process. The kernel lets it finish only after all the others."""
        try:
            if self._alive():
                with suppress(ProcessLookupError):
                    os.kill(self._first, signal.SIGKILL)
            deadline = time.monotonic() + _SECONDS_TO_DIE
            while self._alive() and time.monotonic() < deadline:
                time.sleep(0.001)
        finally:
            os.close(self._handle)

    def _alive(self) -> bool:
        status = self._read("status")
        return bool(status) and not _ZOMBIE.search(status)

    def _members(self) -> Iterator[str]:
        try:
            device = os.stat("root/proc", dir_fd=self._handle).st_dev
        except OSError:
            return
        # Until the sandbox has changed its root, this is still the host's own /proc.
        if device != os.fstat(self._handle).st_dev:
            yield from (f"root/proc/{name}" for name in self._list("root/proc") if name.isdigit())

    def _list(self, path: str) -> list[str]:
        with suppress(OSError):
            directory = os.open(path, os.O_RDONLY | os.O_DIRECTORY, dir_fd=self._handle)
            try:
                return os.listdir(directory)
            finally:
                os.close(directory)
        return []

    def _read(self, path: str) -> bytes:
        with suppress(OSError), open(os.open(path, os.O_RDONLY, dir_fd=self._handle), "rb") as file:
            return file.read()
        return b""
