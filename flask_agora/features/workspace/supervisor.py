"""Collects a running command's output, and enforces the limits that span its processes."""

import os
import selectors
import time
from dataclasses import replace

from flask_agora.features.workspace import tree
from flask_agora.features.workspace.processes import Processes
from flask_agora.features.workspace.sandbox import Command, StopReason

_POLL_SECONDS = 0.05
_BLOCK_BYTES = 65536
_FLOOD_BYTES = 16 * 2**20


class Output:
    """Keeps the start and the end of a stream, since errors usually come last."""

    def __init__(self, limit: int) -> None:
        self._half = limit // 2
        self._kept = bytearray()
        self.total = 0

    def add(self, chunk: bytes) -> None:
        self.total += len(chunk)
        self._kept += chunk
        del self._kept[self._half : -self._half]

    def text(self) -> str:
        kept = self._kept
        if dropped := self.total - len(kept):
            gap = f"\n[{dropped} bytes left out]\n".encode()
            kept = kept[: self._half] + gap + kept[self._half :]
        return kept.decode(errors="replace").replace("\0", "\ufffd")


class Supervisor:
    def __init__(self, command: Command) -> None:
        self._command = command
        self._deadline = time.monotonic() + command.limits.seconds
        allowed, used = tree.Size.allowed_by(command.limits), tree.measure(command.folder)
        # In a folder that is over its limit, a command must still be able to delete files.
        self._ceiling = allowed.at_least(used)
        self.folder_is_full = used.exceeds(allowed)
        self.output = Output(command.limits.output_bytes)

    def watch(self, pipe: int, processes: Processes | None) -> StopReason | None:
        """Read until the pipe closes, or until there is a reason to stop the command."""
        next_check = time.monotonic() + _POLL_SECONDS
        with selectors.DefaultSelector() as selector:
            selector.register(pipe, selectors.EVENT_READ)
            while True:
                if selector.select(_POLL_SECONDS):
                    chunk = os.read(pipe, 65536)
                    if not chunk:
                        return "disk" if self._over_disk(0) else None
                    self.output.add(chunk)
                if self.output.total > max(_FLOOD_BYTES, self._command.limits.output_bytes):
                    return "output"
                now = time.monotonic()
                if now > self._deadline:
                    return "time"
                if now >= next_check:
                    started = time.thread_time()
                    if reason := self._check(processes):
                        return reason
                    # Measuring a large folder must not take over the web process.
                    next_check = now + max(_POLL_SECONDS, 5 * (time.thread_time() - started))

    def _check(self, processes: Processes | None) -> StopReason | None:
        if self._command.cancelled():
            return "cancelled"
        if processes is None:
            return None
        if processes.memory() > self._command.limits.memory_bytes:
            return "memory"
        # The command's input is an unnamed file too, rounded up to whole blocks.
        unnamed = processes.unnamed_bytes() - len(self._command.stdin) - _BLOCK_BYTES
        return "disk" if self._over_disk(max(0, unnamed)) else None

    def _over_disk(self, unnamed_bytes: int) -> bool:
        try:
            used = tree.measure(self._command.folder)
        except PermissionError:
            # The command closes its folders as fast as they are opened, so its use is unknown.
            return True
        return replace(used, bytes=used.bytes + unnamed_bytes).exceeds(self._ceiling)
