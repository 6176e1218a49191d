"""From the Chat Completions API's events to chunks and a reply."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from flask_agora.messages import Json, Part, call_part, encode, text_part
from flask_agora.providers import failures, openai_usage, wire
from flask_agora.providers.base import (
    CallDelta,
    CallStart,
    Chunk,
    ModelRequest,
    Reply,
    StopReason,
    TextDelta,
    ThinkingDelta,
)
from flask_agora.values.cost import Usage

# Some servers say "stop" after calls. `wire.reply` makes it "end" if there were none.
_STOPS: dict[str, StopReason] = {
    "stop": "calls",
    "tool_calls": "calls",
    "length": "length",
    "content_filter": "refusal",
    "model_length": "context_full",  # Mistral
}
_TEXT_OF_DETAIL = {"reasoning.text": "text", "reasoning.summary": "summary"}
_BROKEN_OFF = (None, "error", "insufficient_system_resource")


@dataclass(slots=True)
class _Call:
    their_id: str | None
    id: str
    name: str
    pieces: list[str] = field(default_factory=list)
    extra: Json | None = None
    """Gemini's signature of the thinking behind the call."""

    @property
    def is_whole(self) -> bool:
        text = "".join(self.pieces).strip()
        return text.endswith("}") and isinstance(wire.parse_arguments(text), dict)

    def ends_before(self, id: str | None, name: str | None, arguments: str) -> bool:
        """Some servers give parallel calls one index or none, and some give them no id either."""
        if id or self.their_id:
            return bool(name and id and id != self.their_id)
        # A repeated name is no sign of a new call, since some servers put it in every piece.
        if name and self.name and name != self.name:
            return True
        return arguments.lstrip().startswith("{") and self.is_whole


class ReplyReader:
    def __init__(self, request: ModelRequest, origin: str) -> None:
        self._origin = origin
        self._request = request
        self._text: list[str] = []
        self._thinking: list[str] = []
        self._thinking_field = ""
        self._details: list[tuple[Json, list[str]]] = []
        """Each block of reasoning, with the pieces of its text."""
        self._ids = wire.CallIds(request)
        self._calls: list[_Call] = []
        self._open_calls: dict[int | None, _Call] = {}
        self._refused = False
        self._done = False
        self._finish: str | None = None
        self._usage: Usage | None = None

    def read(self, events: Iterable[bytes]) -> Iterator[Chunk]:
        for data in events:
            if data.strip() in (b"[DONE]", b""):
                self._done |= b"[DONE]" in data
                continue
            event = wire.decode(data)
            if event.get("usage"):
                counts = event["usage"]
                self._usage = openai_usage.reported(counts, "prompt_tokens", "completion_tokens")
                yield self._usage
            if event.get("error"):
                raise failures.from_event(event["error"])
            for choice in (event.get("choices") or ())[:1]:
                self._finish = choice.get("finish_reason") or self._finish
                yield from self._take(choice.get("delta") or {})

    def reply(self) -> Reply:
        finish = self._finish or ("tool_calls" if self._calls_are_whole() else None)
        if finish in _BROKEN_OFF:
            raise failures.interrupted("the stream ended before the reply did")
        parts = [part] if (part := self._opaque()) else []
        if self._text:
            parts.append(text_part("".join(self._text)))
        for call in self._calls:
            parts.append(call_part(call.id, call.name, wire.parse_arguments("".join(call.pieces))))
        stop = "refusal" if self._refused else _STOPS.get(str(finish), "end")
        return wire.reply(parts, stop, self._usage or openai_usage.estimated(self._request, parts))

    def _calls_are_whole(self) -> bool:
        """A call with no arguments may yet get some, until the server says that it is done."""
        return bool(self._calls) and all(
            call.is_whole or (self._done and not call.pieces) for call in self._calls
        )

    def _take(self, delta: Json) -> Iterator[Chunk]:
        name = "reasoning_content" if delta.get("reasoning_content") else "reasoning"
        if text := delta.get(name):
            self._thinking_field = name
            self._thinking.append(text)
            yield ThinkingDelta(text)
        for detail in delta.get("reasoning_details") or ():
            self._add_detail(detail)
        text = delta.get("content") or delta.get("refusal")
        if type(text) is list:
            yield from self._take_list(text)
        elif text:
            self._refused |= bool(delta.get("refusal"))
            self._text.append(text)
            yield TextDelta(text)
        for piece in delta.get("tool_calls") or ():
            yield from self._extend_call(piece)

    def _take_list(self, content: list[Json]) -> Iterator[Chunk]:
        """Mistral's reasoning models send their thinking as part of the content."""
        for item in content:
            for thought in item.get("thinking") or ():
                self._thinking.append(thought.get("text", ""))
                yield ThinkingDelta(self._thinking[-1])
            yield from self._take({"content": item.get("text")})

    def _extend_call(self, piece: Json) -> Iterator[Chunk]:
        function = piece.get("function") or {}
        id, name, text = piece.get("id"), function.get("name"), function.get("arguments") or ""
        if not isinstance(text, str):
            text = encode(text).decode()
        call = self._open_calls.get(piece.get("index"))
        if call is None or call.ends_before(id, name, text):
            call = _Call(id, self._ids.unique(id), name or (call.name if call else ""))
            self._open_calls[piece.get("index")] = call
            self._calls.append(call)
            yield CallStart(call.id, call.name)
        call.name = call.name or name or ""
        call.extra = piece.get("extra_content") or call.extra
        if text:
            call.pieces.append(text)
            yield CallDelta(call.id, text)

    def _add_detail(self, detail: Json) -> None:
        """OpenRouter streams a signed reasoning block in pieces, and wants it back whole."""
        last, pieces = self._details[-1] if self._details else ({}, [])
        same = all(detail.get(key) == last.get(key) for key in ("type", "index"))
        name = _TEXT_OF_DETAIL.get(detail.get("type", ""))
        text = name and detail.get(name)
        # A signature ends its block.
        if same and name and not (text and last.get("signature")):
            last |= {key: value for key, value in detail.items() if value}
            pieces.append(text or "")
        else:
            self._details.append((detail, [text or ""]))

    def _opaque(self) -> Part | None:
        text = "".join(self._thinking)
        block: Json = {self._thinking_field: text} if self._thinking_field else {}
        if self._details:
            block = {"reasoning_details": [_whole(*detail) for detail in self._details]}
        extras = {call.id: call.extra for call in self._calls if call.extra}
        if not (text or block or extras):
            return None
        part = {"type": "opaque", "origin": self._origin, "block": block, "text": text}
        return part | {"calls": extras}


def _whole(detail: Json, pieces: list[str]) -> Json:
    name = _TEXT_OF_DETAIL.get(detail.get("type", ""))
    return detail | {name: "".join(pieces)} if name else detail
