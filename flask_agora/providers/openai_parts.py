"""What a message's parts become in both of OpenAI's APIs."""

import hashlib
import re

from flask_agora.messages import Json, Part, encode
from flask_agora.providers import wire


def text(part: Part) -> str:
    """The part in words, or nothing if it has none to send."""
    if part["type"] in ("call", "result"):
        return wire.as_text(part)
    words: str = part["text"] if part["type"] in ("text", "context") else ""
    return "" if words.isspace() else words


def function(call: Part) -> Json:
    arguments = encode(wire.sendable_arguments(call)).decode()
    return {"name": wire.sendable_name(call), "arguments": arguments}


def output(result: Part) -> str:
    words: str = result["text"] if result["text"].strip() else wire.NO_OUTPUT
    return f"Error: {words}" if result.get("error") else words


def data_url(file: Part) -> str:
    return f"data:{file['media_type']};base64,{file['data']}"


def fitted_id(id: str, accepted: re.Pattern[str]) -> str:
    """A call id that another provider made may be too long for this one."""
    return id if accepted.fullmatch(id) else hashlib.sha256(id.encode()).hexdigest()[:9]
