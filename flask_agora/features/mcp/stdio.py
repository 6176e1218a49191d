"""MCP over the standard streams of a child process."""

import contextlib
import json
import logging
import os
import queue
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Callable

from flask_agora.features.mcp.protocol import (
    MAX_MESSAGE_BYTES,
    McpError,
    TimedOut,
    Unanswered,
    Unsent,
)
from flask_agora.features.mcp.settings import McpServer
from flask_agora.messages import Json

log = logging.getLogger(__name__)

# The host's environment holds its secrets, so a server gets only what a program needs to start.
_INHERITED = ("HOME", "LANG", "LC_ALL", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "TZ", "USER")

# A watchdog that leads the server's process group, and kills the group when its own stdin closes.
# That happens however we die, even through os._exit in an RQ job, or a crash.
_WATCHDOG = "trap '' TERM; read _; sleep 1; kill -TERM 0; sleep 1; kill -KILL 0"


class StdioTransport:
    """One child process, shared by concurrent requests."""

    def __init__(self, settings: McpServer, serve: Callable[[Json], Json | None]) -> None:
        self._serve = serve
        self._waiting: dict[int, queue.SimpleQueue[Json | None]] = {}
        self._writing = threading.Lock()
        self._closed = False
        # Unlike a pipe, a socket can time out a write to a server that has stopped reading.
        self._input, their_input = socket.socketpair()
        os.set_blocking(their_input.fileno(), True)  # gevent's sockets are non-blocking.
        with their_input:
            self._start(settings, their_input.fileno())
        threading.Thread(target=self._read, name="agora-mcp", daemon=True).start()

    def _start(self, settings: McpServer, stdin: int) -> None:
        inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            env={"PATH": os.defpath},
            process_group=0,
        )
        try:
            self._server = subprocess.Popen(
                settings.command or [],
                stdin=stdin,
                stdout=subprocess.PIPE,
                env=inherited | settings.env,
                cwd=settings.cwd,
                process_group=self._watchdog.pid,
            )
        except OSError as error:
            self._end_group()
            raise Unsent(f"it could not be started: {error}") from error

    def send(self, message: Json, deadline: float, headers: dict[str, str]) -> Json | None:
        """Send a message, and return the answer if it is a request."""
        if "id" not in message:
            self._write(message, deadline)
            return None
        answers = self._waiting[message["id"]] = queue.SimpleQueue()
        try:
            self._write(message, deadline)
            answer = answers.get(timeout=max(deadline - time.monotonic(), 0))
        except queue.Empty:
            raise TimedOut from None
        finally:
            del self._waiting[message["id"]]
        if answer is None:
            raise Unanswered("it stopped before it answered")
        return answer

    def close(self) -> None:
        """Ask the server to exit. The watchdog kills it otherwise, and the reader reaps both."""
        self._closed = True
        with contextlib.suppress(OSError):
            self._input.shutdown(socket.SHUT_RDWR)
        assert self._watchdog.stdin
        self._watchdog.stdin.close()

    def _write(self, message: Json, deadline: float) -> None:
        line = json.dumps(message).encode() + b"\n"
        with self._writing:
            if self._closed:
                raise Unsent("it has stopped")
            try:
                self._input.settimeout(max(deadline - time.monotonic(), 0.001))
                self._input.sendall(line)
            except OSError as error:
                # A half-written line would corrupt the next request.
                self.close()
                raise Unsent("it has stopped reading") from error

    def _read(self) -> None:
        assert self._server.stdout
        try:
            while (line := self._server.stdout.readline(MAX_MESSAGE_BYTES)).endswith(b"\n"):
                self._receive(line)
        finally:
            self.close()
            for answers in list(self._waiting.values()):
                answers.put(None)
            self._server.stdout.close()
            self._server.wait()
            self._end_group()

    def _receive(self, line: bytes) -> None:
        try:
            message = json.loads(line)
        except ValueError:
            message = None
        if not isinstance(message, dict):
            log.debug("An MCP server printed a line that is no message: %.200r", line)
        elif "method" in message:
            if answer := self._serve(message):
                with contextlib.suppress(McpError):
                    self._write(answer, time.monotonic() + 5)
        elif isinstance(message.get("id"), int) and (answers := self._waiting.get(message["id"])):
            answers.put(message)

    def _end_group(self) -> None:
        if self._watchdog.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._watchdog.pid, signal.SIGKILL)
        self.close()
        self._watchdog.wait()
        self._input.close()
