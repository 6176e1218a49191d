"""Messages that a session has not seen, as the one prompt that OpenCode takes."""

import json
from collections.abc import Iterator

from flask_agora.files import quoted
from flask_agora.messages import Json, Message, Part, text_part

_RECAP_CHARS = 200_000
_EARLIER = "This is the conversation so far. The calls in it have been made: do not repeat them."
_GO_ON = "Go on from there."


def prompt_parts(messages: list[Message]) -> list[Json]:
    """A session cannot be given a history, so all but the user's last words become a recap."""
    split = max((at for at, m in enumerate(messages, 1) if m.role != "user"), default=0)
    earlier, new = messages[:split], messages[split:]
    parts = [_part(part) for message in new for part in message.parts] or [text_part(_GO_ON)]
    if not earlier:
        return parts
    recap = "\n".join(line for message in earlier for line in _retold(message))
    if len(recap) > _RECAP_CHARS:
        recap = f"[The beginning is left out.]\n{recap[-_RECAP_CHARS:]}"
    files = [_part(part) for message in earlier for part in message.parts if part["type"] == "file"]
    return [text_part(f"{_EARLIER}\n{recap}"), *files, *parts]


def _part(part: Part) -> Json:
    if part["type"] != "file":
        return text_part(part["text"])
    url = f"data:{part['media_type']};base64,{part['data']}"
    return {"type": "file", "mime": part["media_type"], "filename": part["name"], "url": url}


def _retold(message: Message) -> Iterator[str]:
    # One tag for all, since text can close any tag but its own.
    for part in message.parts:
        if part["type"] in ("text", "context"):
            yield quoted("earlier", part["text"], by=message.role)
        elif part["type"] == "call":
            yield quoted("earlier", json.dumps(part["arguments"]), call=part["name"])
        elif part["type"] == "result":
            yield quoted("earlier", part["text"], by="tool", failed=part["error"])
