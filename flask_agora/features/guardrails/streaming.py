"""Guards a reply on its way out: its text, its thinking and the arguments of its calls."""

import json
from collections.abc import Iterator
from dataclasses import replace

from flask_agora.features.guardrails.holdback import HoldBack
from flask_agora.features.guardrails.rules import Finding, GuardrailRule
from flask_agora.features.guardrails.screen import Screen, blocked
from flask_agora.features.guardrails.state import Verdicts
from flask_agora.loop.text_filters import filter_text, whole
from flask_agora.messages import Part, clean, clean_all
from flask_agora.providers.base import CallDelta, CallStart, Chunk, Reply, TextDelta, ThinkingDelta
from flask_agora.runs.active import ActiveRun
from flask_agora.values.errors import OutputRejected

CALL_BLOCKED = "Not run: a guardrail blocked its arguments."


class ReplyGuard:
    def __init__(self, run: ActiveRun, screen: Screen) -> None:
        self._run, self._screen = run, screen
        self._rules = [rule for rule in screen.rules("output") if not rule.settings.reveal]

    def guard(self, chunks: Iterator[Chunk]) -> Iterator[Chunk]:
        if self._rules or self._screen.rules("tool_arguments"):
            chunks = self._calls(chunks)
        if self._rules:
            chunks = self._thinking(chunks)
        if self._rules or self._screen.revealing:
            chunks = filter_text(chunks, self._text_filter)
        return chunks

    def _text_filter(self) -> HoldBack:
        return HoldBack(self._screen.scanner, self._rules, self._enforce)

    def _thinking_filter(self) -> HoldBack:
        # Thinking is not the answer, so what would block an answer is only hidden in it.
        return HoldBack(self._screen.scanner, self._rules, self._hide)

    def _enforce(self, text: str, found: list[Finding]) -> str:
        self._screen.report("output", found)
        if message := blocked(found, "A guardrail blocked the answer."):
            raise OutputRejected(message)
        return self._screen.reveal(self._hide(text, found))

    def _hide(self, text: str, found: list[Finding]) -> str:
        text = self._screen.hide(text, found)
        self._screen.save(self._run.record.root_thread_id)
        return text

    def _thinking(self, chunks: Iterator[Chunk]) -> Iterator[Chunk]:
        holdback: HoldBack | None = None
        for chunk in chunks:
            if type(chunk) is ThinkingDelta:
                holdback = holdback or self._thinking_filter()
                yield ThinkingDelta(holdback.feed(clean(chunk.text)))
                continue
            if holdback:
                yield ThinkingDelta(holdback.finish())
                holdback = None
            if type(chunk) is Reply:
                chunk = replace(chunk, parts=[self._thought(part) for part in chunk.parts])
            yield chunk

    def _thought(self, part: Part) -> Part:
        if part["type"] != "opaque" or not part.get("text"):
            return part
        text = whole(self._thinking_filter(), clean(part["text"]))
        # A signed block cannot be edited, so it is replaced: no provider replays this origin.
        redacted = {"type": "opaque", "origin": "redacted", "block": {}, "text": text}
        return part if text == part["text"] else redacted

    def _calls(self, chunks: Iterator[Chunk]) -> Iterator[Chunk]:
        """Buffer the arguments that rules apply to, and send them only once whole and checked."""
        held = set()
        for chunk in chunks:
            if type(chunk) is CallStart and self._rules_for(chunk.name):
                held.add(chunk.id)
            elif type(chunk) is CallDelta and chunk.id in held:
                chunk = TextDelta("")
            elif type(chunk) is Reply:
                chunk = replace(chunk, parts=[self._call(part) for part in chunk.parts])
                for part in chunk.parts:
                    if part["type"] == "call" and part["id"] in held:
                        yield CallDelta(part["id"], json.dumps(part["arguments"]))
            yield chunk

    def _rules_for(self, name: str) -> list[GuardrailRule]:
        """A form, a component or a typed result is an answer, though it comes as a call."""
        rules = self._screen.rules("tool_arguments", name)
        tool = self._run.permitted.get(name)
        return list(dict.fromkeys(rules + self._rules)) if tool and tool.speaks_to_user else rules

    def _call(self, part: Part) -> Part:
        if part["type"] != "call":
            return part
        screen, tool = self._screen, part["name"]
        arguments, found = screen.hide_in(clean_all(part["arguments"]), self._rules_for(tool))
        screen.save(self._run.record.root_thread_id)
        screen.report("tool_arguments", found, tool)
        state = Verdicts(self._run.record)
        if message := blocked(found, CALL_BLOCKED):
            state.blocked_calls = {**state.blocked_calls, part["id"]: message}
        elif any(finding.action == "approve" for finding in found):
            state.flagged_calls = [*state.flagged_calls, part["id"]]
        return part | {"arguments": arguments}
