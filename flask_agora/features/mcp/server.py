"""The JSON-RPC side of our MCP server. It keeps no session, so any process can answer."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pydantic_core import from_json
from werkzeug.datastructures import Headers

from flask_agora.features.mcp.protocol import (
    CAPABILITIES_KEY,
    HANDSHAKE_VERSIONS,
    HEADER_MISMATCH,
    IMPLEMENTATION,
    INVALID_PARAMS,
    INVALID_REQUEST,
    METHOD_NOT_FOUND,
    STATELESS_VERSION,
    UNSUPPORTED_VERSION,
    VERSION_KEY,
    RpcError,
    reply,
    wrapped,
)
from flask_agora.messages import Json

_VERSIONS = (*HANDSHAKE_VERSIONS, STATELESS_VERSION)
_CAPABILITIES: Json = {"tools": {}}
# What a caller is offered depends on who they are, and their roles can change at any time.
_UNCACHED = {"cacheScope": "private", "ttlMs": 0}


@dataclass(frozen=True)
class Server:
    """Serves one caller's tools, given in MCP's own shapes."""

    list_tools: Callable[[], list[Json]]
    call_tool: Callable[[str, Json], Json]

    def answer(self, message: Any, headers: Headers) -> tuple[Json | None, int]:
        """Return the reply to one message, if it needs any, and the HTTP status."""
        request_id = message.get("id") if isinstance(message, dict) else None
        try:
            _check_shape(message)
            if "id" not in message or "method" not in message:
                return None, 202
            stateless = _check_version(message, headers) == STATELESS_VERSION
        except RpcError as error:
            return error.reply(request_id), 400
        try:
            result = self._dispatch(message["method"], message.get("params") or {}, stateless)
        except RpcError as error:
            missing = stateless and error.code == METHOD_NOT_FOUND
            return error.reply(request_id), 404 if missing else 200
        return reply(request_id, result | ({"resultType": "complete"} if stateless else {})), 200

    def _dispatch(self, method: str, params: Json, stateless: bool) -> Json:
        match method, stateless:
            case "initialize", False:
                asked = params.get("protocolVersion")
                agreed = asked if asked in HANDSHAKE_VERSIONS else HANDSHAKE_VERSIONS[-1]
                return {
                    "protocolVersion": agreed,
                    "capabilities": _CAPABILITIES,
                    "serverInfo": IMPLEMENTATION,
                }
            case "ping", False:
                return {}
            case "server/discover", True:
                return {
                    "supportedVersions": _VERSIONS,
                    "capabilities": _CAPABILITIES,
                    "_meta": {"io.modelcontextprotocol/serverInfo": IMPLEMENTATION},
                    **_UNCACHED,
                }
            case "tools/list", _:
                return {"tools": self.list_tools(), **(_UNCACHED if stateless else {})}
            case "tools/call", _:
                name, arguments = params.get("name"), params.get("arguments")
                if not isinstance(name, str) or not isinstance(arguments, dict | None):
                    raise RpcError(INVALID_PARAMS, "Give a tool's name, and arguments by name.")
                return self.call_tool(name, arguments or {})
        raise RpcError(METHOD_NOT_FOUND, "Method not found")


def tool_result(text: str, *, error: bool = False) -> Json:
    """A tool's result. A JSON object is also given as structured content."""
    result: Json = {"content": [{"type": "text", "text": text}], "isError": error}
    if not error and text.startswith("{"):
        with contextlib.suppress(ValueError):
            result["structuredContent"] = from_json(text, allow_inf_nan=False)
    return result


def _check_shape(message: Any) -> None:
    if not isinstance(message, dict) or message.get("jsonrpc") != "2.0":
        raise RpcError(INVALID_REQUEST, "Send one JSON-RPC 2.0 message in each request.")
    if "method" not in message and ("result" in message or "error" in message):
        return
    if not isinstance(message.get("method"), str) or type(message.get("id", 0)) not in (int, str):
        raise RpcError(INVALID_REQUEST, "A request needs a method, and a text or number as id.")
    if not isinstance(message.get("params"), dict | None):
        raise RpcError(INVALID_PARAMS, "The params must be an object.")


def _check_version(message: Json, headers: Headers) -> str:
    params = message.get("params") or {}
    version = headers.get("MCP-Protocol-Version", HANDSHAKE_VERSIONS[-1])
    if version not in _VERSIONS:
        versions = {"supported": _VERSIONS, "requested": version}
        raise RpcError(UNSUPPORTED_VERSION, "Unsupported protocol version", versions)
    if version != STATELESS_VERSION:
        return version
    meta = params.get("_meta")
    if not isinstance(meta, dict) or VERSION_KEY not in meta or CAPABILITIES_KEY not in meta:
        raise RpcError(INVALID_PARAMS, f"_meta needs {VERSION_KEY} and {CAPABILITIES_KEY}.")
    # A gateway may have admitted the request by its headers, so the body must say the same.
    stated = {"MCP-Protocol-Version": meta[VERSION_KEY], "Mcp-Method": message["method"]}
    if message["method"] == "tools/call":
        stated["Mcp-Name"] = params.get("name")
    for name, value in stated.items():
        if headers.get(name, "") not in (value, wrapped(str(value))):
            raise RpcError(HEADER_MISMATCH, f"The {name} header does not match the body.")
    return version
