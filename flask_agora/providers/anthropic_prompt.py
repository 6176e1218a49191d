"""A request's instructions, tools and history, as the Messages API takes them."""

import hashlib

from flask_agora.messages import Json, Message, Part
from flask_agora.providers import wire
from flask_agora.providers.base import ModelRequest

THINKING = ("thinking", "redacted_thinking")


class Prompt:
    """The API binds a thinking block to all that came before it, and refuses it elsewhere.

    So each one is stored with a digest of that prefix, and is sent only while it still matches.
    """

    def __init__(self, request: ModelRequest, origin: str, *, replay: bool = True) -> None:
        self.origin = origin
        self.replay = replay
        self.has_thinking = False
        self.system = [_text(request.system)] if request.system.strip() else []
        self.tools = [
            {"name": tool.name, "description": tool.description, "input_schema": tool.schema}
            for tool in request.tools
        ]
        self.messages: list[Json] = []
        self._hash: hashlib._Hash | None = None
        self._hashed = 0
        for message in request.messages:
            self._add(message)
        if not self.messages or self.messages[-1]["role"] != "user":
            self._append("user", [_text(wire.CONTINUE)])

    def fields(self, cache_mark: Json | None) -> Json:
        """The body's ``system``, ``tools`` and ``messages``."""
        system, tools, messages = self.system, self.tools, self.messages
        if cache_mark:
            if system:
                system = _marked(system, cache_mark)
            elif tools:
                tools = _marked(tools, cache_mark)
            # The one before the last too: the last may hold context that is for this turn only.
            last = [m | {"content": _marked(m["content"], cache_mark)} for m in messages[-2:]]
            messages = messages[:-2] + last
        fields = {"system": system, "tools": tools, "messages": messages}
        return {name: value for name, value in fields.items() if value}

    def seal(self, parts: list[Part]) -> None:
        """Record in each opaque part of the reply what it was made under."""
        blocks: list[Json] = []
        for part in parts:
            if part["type"] == "opaque":
                blocks.append(part["block"])
                part["prefix"] = self._digest(blocks)
            elif block := self._block(part):
                blocks.append(block)

    def _add(self, message: Message) -> None:
        role = "assistant" if message.role == "assistant" else "user"
        blocks: list[Json] = []
        for part in message.parts:
            if part["type"] != "opaque":
                if block := self._block(part):
                    blocks.append(block)
            elif self._still_valid(part, blocks):
                blocks.append(part["block"])
                self.has_thinking = True
        while blocks and blocks[-1]["type"] in THINKING:
            blocks.pop()
        if blocks:
            self._append(role, blocks)

    def _append(self, role: str, blocks: list[Json]) -> None:
        messages = self.messages
        if not messages and role == "assistant":
            messages.append({"role": "user", "content": [_text(wire.OPENING)]})
        if messages and messages[-1]["role"] == role:
            merged = messages[-1]["content"]
            results_are_late = blocks[0]["type"] == "tool_result" != merged[-1]["type"]
            merged += blocks
            if results_are_late:
                merged.sort(key=lambda block: block["type"] != "tool_result")
        else:
            messages.append({"role": role, "content": blocks})

    def _block(self, part: Part) -> Json | None:
        kind = part["type"]
        if kind in ("text", "context"):
            text = part["text"]
            return {"type": "text", "text": text} if text and not text.isspace() else None
        if kind == "file":
            return _file(part)
        if kind not in ("call", "result"):
            return None
        if not self.tools:
            return _text(wire.as_text(part))
        return _call(part) if kind == "call" else _result(part)

    def _still_valid(self, part: Part, before: list[Json]) -> bool:
        if not self.replay or part.get("origin") != self.origin:
            return False
        # Every reply followed a user message; the digest also needs that message to be complete.
        if not self.messages or self.messages[-1]["role"] != "user":
            return False
        return part.get("prefix") == self._digest([*before, part["block"]])

    def _digest(self, blocks: list[Json]) -> str:
        if self._hash is None:
            self._hash = hashlib.sha256(wire.encode([self.system, self.tools]))
        # The last message can still grow, if the reply after it turns out to be empty.
        for message in self.messages[self._hashed : -1]:
            self._hash.update(wire.encode(message))
        self._hashed = len(self.messages) - 1
        whole = self._hash.copy()
        whole.update(wire.encode([self.messages[-1], blocks]))
        return whole.hexdigest()[:32]


def _marked(blocks: list[Json], mark: Json) -> list[Json]:
    return [*blocks[:-1], blocks[-1] | {"cache_control": mark}]


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _call(part: Part) -> Json:
    name, arguments = wire.sendable_name(part), wire.sendable_arguments(part)
    return {"type": "tool_use", "id": part["id"], "name": name, "input": arguments}


def _result(part: Part) -> Json:
    text = part["text"] if part["text"].strip() else wire.NO_OUTPUT
    block = {"type": "tool_result", "tool_use_id": part["call_id"], "content": text}
    if part.get("error"):
        block["is_error"] = True
    return block


def _file(part: Part) -> Json:
    source = {"type": "base64", "media_type": part["media_type"], "data": part["data"]}
    if part["media_type"].startswith("image/"):
        return {"type": "image", "source": source}
    return {"type": "document", "source": source, "title": part["name"][:200] or "document"}
