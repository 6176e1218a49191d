"""What both ends of an MCP conversation share."""

import base64
from typing import Any

from flask_agora.messages import Json
from flask_agora.values.errors import AgoraError

HANDSHAKE_VERSIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
STATELESS_VERSION = "2026-07-28"
"""This revision has no handshake: each request names its version in ``_meta``."""

VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
CAPABILITIES_KEY = "io.modelcontextprotocol/clientCapabilities"
IMPLEMENTATION = {"name": "flask-agora", "version": "1"}
MAX_MESSAGE_BYTES = 32 * 2**20

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
HEADER_MISMATCH = -32020
UNSUPPORTED_VERSION = -32022
BEFORE_ANY_WORK = frozenset(
    {
        PARSE_ERROR,
        INVALID_REQUEST,
        METHOD_NOT_FOUND,
        INVALID_PARAMS,
        HEADER_MISMATCH,
        UNSUPPORTED_VERSION,
    }
)
"""The errors with which a server refuses a request without acting on it."""


class McpError(AgoraError):
    """A request to an MCP server did not succeed."""


class Unsent(McpError):
    """The server cannot have acted on the request, so it is safe to send again."""


class Refused(Unsent):
    """The server turned the request down, and a new connection would not change that."""


class Unanswered(McpError):
    """The request may have reached the server, but no answer came back."""


class TimedOut(Unanswered):
    def __init__(self) -> None:
        super().__init__("it did not answer in time")


class RpcError(McpError):
    """A JSON-RPC error, received or about to be sent."""

    def __init__(self, code: int, message: str, data: Any = None) -> None:
        super().__init__(message)
        self.code = code
        self.data = data

    def reply(self, request_id: Any) -> Json:
        error: Json = {"code": self.code, "message": str(self)}
        if self.data is not None:
            error["data"] = self.data
        return {"jsonrpc": "2.0", "id": request_id, "error": error}


def reply(request_id: Any, result: Json) -> Json:
    return {"jsonrpc": "2.0", "id": request_id, "result": result}


def header_value(text: str) -> str:
    """Wrap text that would not survive in an HTTP header, as the protocol prescribes."""
    plain = text.isascii() and text.isprintable() and text == text.strip()
    if plain and not (text.startswith("=?base64?") and text.endswith("?=")):
        return text
    return wrapped(text)


def wrapped(text: str) -> str:
    return f"=?base64?{base64.b64encode(text.encode(errors='replace')).decode()}?="
