"""A request's instructions, tools and history, as the Chat Completions API takes them."""

import hashlib
import re

from flask_agora.messages import Json, Message, Part
from flask_agora.providers import wire
from flask_agora.providers.base import ModelRequest, ToolSpec

_CALL_ID = re.compile(r".{1,40}")
_MISTRAL_CALL_ID = re.compile(r"[a-zA-Z0-9]{9}")
_MISTRAL = re.compile(r"stral|mixtral|pixtral", re.I)


def prompt_fields(request: ModelRequest, origin: str) -> Json:
    """The body's ``messages``, ``tools`` and ``tool_choice``.

    Roles alternate strictly, since the chat templates of many open models insist on it.
    """
    messages: list[Json] = []
    for message in request.messages:
        if message.role == "assistant":
            _add_reply(messages, message, origin, bool(request.tools))
        else:
            _add_input(messages, message, bool(request.tools))
    if messages and messages[0]["role"] == "assistant":
        messages.insert(0, {"role": "user", "content": wire.OPENING})
    if not messages or messages[-1]["role"] == "assistant":
        messages.append({"role": "user", "content": wire.CONTINUE})
    if request.system.strip():
        messages.insert(0, {"role": "system", "content": request.system})
    _fit_call_ids(messages, _MISTRAL_CALL_ID if _MISTRAL.search(origin) else _CALL_ID)
    fields: Json = {"messages": messages}
    if request.tools:
        fields["tools"] = [_tool(tool) for tool in request.tools]
        if request.tools_off:
            fields["tool_choice"] = "none"
    return fields


def _fit_call_ids(messages: list[Json], accepted: re.Pattern[str]) -> None:
    """Ids that another provider made may be too long for this one."""
    for message in messages:
        places = [(call, "id") for call in message.get("tool_calls", ())]
        for holder, key in [(message, "tool_call_id")] if message["role"] == "tool" else places:
            if not accepted.fullmatch(holder[key]):
                holder[key] = hashlib.sha256(holder[key].encode()).hexdigest()[:9]


def _add_input(messages: list[Json], message: Message, has_tools: bool) -> None:
    for part in message.parts:
        if part["type"] == "result" and has_tools:
            text = part["text"] if part["text"].strip() else wire.NO_OUTPUT
            content = f"Error: {text}" if part.get("error") else text
            # Results follow their calls at once, ahead of anything that was said meanwhile.
            place = len(messages) - bool(messages and messages[-1]["role"] == "user")
            result = {"role": "tool", "tool_call_id": part["call_id"], "content": content}
            messages.insert(place, result)
        elif part["type"] == "file":
            _say(messages, "user", [_file(part)])
        elif text := _text(part):
            _say(messages, "user", text)


def _add_reply(messages: list[Json], message: Message, origin: str, has_tools: bool) -> None:
    calls: list[Json] = []
    own: Json = {}
    for part in message.parts:
        if part["type"] == "opaque":
            own = part if part.get("origin") == origin else own
        elif part["type"] == "call" and has_tools:
            calls.append(_call(part))
        elif text := _text(part):
            _say(messages, "assistant", text)
    if not calls:
        return
    if not messages or messages[-1]["role"] != "assistant":
        messages.append({"role": "assistant", "content": ""})
    # Servers ask for their reasoning back only where it led to calls.
    messages[-1] |= {**own.get("block", {}), "tool_calls": calls}
    for call in calls:
        if extra := own.get("calls", {}).get(call["id"]):
            call["extra_content"] = extra


def _say(messages: list[Json], role: str, content: str | list[Json]) -> None:
    if not messages or messages[-1]["role"] != role:
        messages.append({"role": role, "content": content})
        return
    earlier = messages[-1]["content"]
    if isinstance(earlier, str) and isinstance(content, str):
        messages[-1]["content"] = f"{earlier}\n\n{content}"
    else:
        messages[-1]["content"] = _as_list(earlier) + _as_list(content)


def _as_list(content: str | list[Json]) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _text(part: Part) -> str:
    if part["type"] in ("call", "result"):
        return wire.as_text(part)
    text: str = part["text"] if part["type"] in ("text", "context") else ""
    return "" if text.isspace() else text


def _file(part: Part) -> Json:
    url = f"data:{part['media_type']};base64,{part['data']}"
    if part["media_type"].startswith("image/"):
        return {"type": "image_url", "image_url": {"url": url}}
    return {"type": "file", "file": {"filename": part["name"], "file_data": url}}


def _call(part: Part) -> Json:
    arguments = wire.encode(wire.sendable_arguments(part)).decode()
    function = {"name": wire.sendable_name(part), "arguments": arguments}
    return {"id": part["id"], "type": "function", "function": function}


def _tool(tool: ToolSpec) -> Json:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.schema}
    return {"type": "function", "function": function}
