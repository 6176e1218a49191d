"""A synchronous MCP client.

The official SDK's client needs an asyncio loop, which cannot share a gevent worker with the host.
"""

import contextlib
import itertools
import json
import re
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from flask_agora.features.mcp.http import HttpTransport
from flask_agora.features.mcp.protocol import (
    CAPABILITIES_KEY,
    HANDSHAKE_VERSIONS,
    IMPLEMENTATION,
    METHOD_NOT_FOUND,
    STATELESS_VERSION,
    UNSUPPORTED_VERSION,
    VERSION_KEY,
    McpError,
    Refused,
    RpcError,
    TimedOut,
    Unanswered,
    Unsent,
    header_value,
    reply,
)
from flask_agora.features.mcp.settings import McpServer
from flask_agora.features.mcp.stdio import StdioTransport
from flask_agora.messages import Json

_MAX_PAGES = 1000
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


class McpClient:
    """Connects at first use, and again whenever a request could not be sent."""

    def __init__(
        self, settings: McpServer, tools_changed: Callable[[], None] = lambda: None
    ) -> None:
        self._settings = settings
        self._tools_changed = tools_changed
        self._connection: _Connection | None = None
        self._connecting = threading.Lock()

    def list_tools(self) -> list[Json]:
        tools: dict[str, Json] = {}
        asked: list[Json] = [{}]
        while len(asked) <= _MAX_PAGES:
            page = self._request("tools/list", asked[-1], self._settings.connect_timeout, {})
            listed = (tool for tool in page.get("tools") or () if isinstance(tool, dict))
            tools |= {str(tool.get("name")): tool for tool in listed}
            # Only null ends the list, since "" is a cursor too. Some servers then start again.
            following = {"cursor": page.get("nextCursor")}
            if following["cursor"] is None or following in asked:
                return list(tools.values())
            asked.append(following)
        raise McpError(f"its list of tools has over {_MAX_PAGES} pages")

    def call_tool(self, tool: Json, arguments: Json) -> Json:
        """Call one of the listed tools. It reaches the server once at most."""
        params = {"name": tool["name"], "arguments": arguments}
        headers = {"Mcp-Name": header_value(tool["name"])}
        headers.update(_mirrored(tool.get("inputSchema"), arguments))
        return self._request("tools/call", params, self._settings.timeout, headers)

    def close(self) -> None:
        if self._connection:
            self._drop(self._connection)

    def _request(self, method: str, params: Json, timeout: float, headers: dict[str, str]) -> Json:
        connection = self._connect()
        try:
            return connection.request(method, params, timeout, headers)
        except Refused:
            raise
        except Unsent:
            self._drop(connection)
        except RpcError as error:
            if error.code != UNSUPPORTED_VERSION:
                raise
            self._drop(connection)  # The server has been replaced by another version.
        return self._connect().request(method, params, timeout, headers)

    def _connect(self) -> "_Connection":
        if not self._connecting.acquire(timeout=self._settings.connect_timeout):
            raise Unsent("it is taking too long to connect")
        try:
            self._connection = self._connection or _Connection(self._settings, self._serve)
            return self._connection
        finally:
            self._connecting.release()

    def _drop(self, connection: "_Connection") -> None:
        if self._connection is connection:
            self._connection = None
        connection.transport.close()

    def _serve(self, message: Json) -> Json | None:
        """Answer the server's own messages. We offer it no sampling, roots or elicitation."""
        if message["method"] == "notifications/tools/list_changed":
            self._tools_changed()
        if "id" not in message:
            return None
        if message["method"] == "ping":
            return reply(message["id"], {})
        return RpcError(METHOD_NOT_FOUND, "Method not found").reply(message["id"])


class _Connection:
    """A transport, and the protocol version agreed on it."""

    def __init__(self, settings: McpServer, serve: Callable[[Json], Json | None]) -> None:
        kind = StdioTransport if settings.command else HttpTransport
        self.transport = kind(settings, serve)
        self._ids = itertools.count(1)
        self._version: str | None = None
        try:
            self._negotiate(settings.connect_timeout)
        except BaseException as error:
            self.transport.close()
            if isinstance(error, McpError):
                raise Unsent(str(error)) from error
            raise

    def _negotiate(self, timeout: float) -> None:
        offer = {
            "protocolVersion": HANDSHAKE_VERSIONS[-1],
            "capabilities": {},
            "clientInfo": IMPLEMENTATION,
        }
        try:
            self._version = self.request("initialize", offer, timeout, {}).get("protocolVersion")
        except RpcError as error:
            if not self._is_stateless(timeout):
                raise McpError(f"it refused the handshake: {error}") from error
            return
        if self._version not in HANDSHAKE_VERSIONS:
            raise McpError(f"it speaks the unknown protocol version {self._version!r}")
        self._send({"method": "notifications/initialized"}, timeout, {})

    def _is_stateless(self, timeout: float) -> bool:
        self._version = STATELESS_VERSION
        try:
            found = self.request("server/discover", {}, timeout, {})
        except (RpcError, Unsent):
            return False
        return STATELESS_VERSION in (found.get("supportedVersions") or ())

    def request(self, method: str, params: Json, timeout: float, headers: dict[str, str]) -> Json:
        request_id = next(self._ids)
        if self._version == STATELESS_VERSION:
            params = params | {"_meta": {VERSION_KEY: STATELESS_VERSION, CAPABILITIES_KEY: {}}}
        message = {"id": request_id, "method": method, "params": params}
        try:
            answer = self._send(message, timeout, headers) or {}
        except TimedOut:
            self._cancel(request_id)
            raise
        if isinstance(error := answer.get("error"), dict):
            raise RpcError(error.get("code", 0), str(error.get("message")))
        if not isinstance(result := answer.get("result"), dict):
            raise Unanswered("its answer has no result")
        return result

    def _cancel(self, request_id: int) -> None:
        # Over HTTP, the stateless revision has no such message: closing the response says it.
        said = self._version == STATELESS_VERSION and isinstance(self.transport, HttpTransport)
        if self._version and not said:
            cancel = {"method": "notifications/cancelled", "params": {"requestId": request_id}}
            with contextlib.suppress(McpError):
                self._send(cancel, 1, {})

    def _send(self, message: Json, timeout: float, headers: dict[str, str]) -> Json | None:
        routing = {"MCP-Protocol-Version": self._version} if self._version else {}
        if self._version == STATELESS_VERSION:
            routing |= {"Mcp-Method": message["method"], **headers}
        deadline = time.monotonic() + timeout
        return self.transport.send({"jsonrpc": "2.0", **message}, deadline, routing)


def _mirrored(schema: Any, value: Any) -> Iterator[tuple[str, str]]:
    """The arguments that a tool's schema wants repeated in headers, for a gateway to route on."""
    if not isinstance(schema, dict) or value is None or isinstance(value, list):
        return
    if isinstance(value, dict):
        for name, inner in schema.get("properties", {}).items():
            yield from _mirrored(inner, value.get(name))
    elif _HEADER_NAME.fullmatch(name := str(schema.get("x-mcp-header", ""))):
        text = value if isinstance(value, str) else json.dumps(value)
        yield f"Mcp-Param-{name}", header_value(text)
