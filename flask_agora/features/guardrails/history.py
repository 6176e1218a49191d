"""Redacts a conversation for the model, whatever was stored and whenever."""

from collections.abc import Sequence
from dataclasses import replace

from flask_agora.features.guardrails.rules import GuardrailRule
from flask_agora.features.guardrails.screen import Screen
from flask_agora.governance.approvals.settlement import EDITED
from flask_agora.messages import Message, Part
from flask_agora.providers.base import ModelRequest

_TEXT_KEYS = {"text": "text", "context": "text", "file": "name", "attachment": "name"}
_RETELLING = ("wait_for_agents", "read_result")
"""Tools that, like a call that started a child, return answers with restored values."""


def redacted(screen: Screen, request: ModelRequest) -> list[Message]:
    def extend(done: list[Message], more: list[Message]) -> list[Message]:
        return done + _redacted(screen, more)

    # Text that a failing detector made us hide is checked again.
    given = screen.in_force, screen.scanner.failures
    return request.memo.fold("guardrails", request.messages, [], extend, given)


def _redacted(screen: Screen, messages: Sequence[Message]) -> list[Message]:
    of_user = screen.hiding("input")
    # A note may be a detached agent's answer, in which values are revealed.
    of_note = _joined(of_user, screen.revealing)
    of_model = _joined(screen.hiding("output"), screen.revealing)
    tools = {call["id"]: call["name"] for message in messages for call in message.calls}

    def hidden(part: Part, key: str, rules: Sequence[GuardrailRule]) -> Part:
        found = screen.scan(part[key], rules)
        return part | {key: screen.hide(part[key], found)} if found else part

    def checked(part: Part, message: Message) -> Part:
        if key := _TEXT_KEYS.get(part["type"]):
            if message.role == "assistant":
                return hidden(part, key, of_model)
            return hidden(part, key, of_user if message.run_id else of_note)
        if part["type"] == "result":
            return hidden(part, "text", _rules_for(screen, part, tools.get(part["call_id"])))
        if part["type"] == "call":
            rules = screen.hiding("tool_arguments", part["name"])
            return part | {"arguments": screen.hide_in(part["arguments"], rules)[0]}
        return part

    return [replace(m, parts=[checked(part, m) for part in m.parts]) for m in messages]


def _rules_for(screen: Screen, result: Part, tool: str | None) -> list[GuardrailRule]:
    rules, metadata = screen.hiding("tool_result", tool), result["metadata"]
    if "childRunId" in metadata or tool in _RETELLING:
        rules = _joined(rules, screen.revealing)
    # These hold what a person wrote: answers, a reason, arguments.
    if tool == "ask" or metadata.get("status") == "rejected" or EDITED in result["text"]:
        rules = _joined(rules, screen.hiding("input"))
    return rules


def _joined(rules: list[GuardrailRule], more: list[GuardrailRule]) -> list[GuardrailRule]:
    return list(dict.fromkeys(rules + more))
