"""Follows one turn on OpenCode's event stream.

The stream replays nothing and repeats itself. It can say that a session is idle before an
interrupted step has ended. And it describes a message as it is when the event is sent, so a
quick step can look ended before its first part has come.
"""

import logging
from collections.abc import Callable, Generator, Iterator

from flask_agora.engines.opencode.client import UNLOADED, Json, OpenCodeClient, unavailable
from flask_agora.engines.opencode.updates import (
    Delta,
    FinishedStep,
    FinishedText,
    Heartbeat,
    Permission,
    ToolCall,
    Update,
)
from flask_agora.values.errors import RunFailure

logger = logging.getLogger(__name__)


def follow_turn(
    client: OpenCodeClient, session: str, message_id: str, send: Callable[[], None]
) -> Generator[Update, None, None]:
    """Call ``send`` unless the session has the message, and report its turn from the start.

    Closing the generator leaves the turn running, and any process can call this again to go on.
    It then gets all the earlier updates again, except deltas. That holds for a session's latest
    turn only.
    """
    turn = _Turn(client, session, message_id)
    with client.events() as events:
        # In this order: once a session is idle, what it has stored is final.
        busy = client.is_busy(session)
        yield from turn.catch_up()
        if turn.began is not None:
            if not busy:
                yield from turn.finish()
                return
            yield from turn.pending()
        elif busy:
            # OpenCode would fold the message into the turn that is running.
            raise RunFailure("engine_busy", "The engine is still working on an earlier message.")
        else:
            send()
        yield from turn.follow(events)


class _Turn:
    def __init__(self, client: OpenCodeClient, session: str, message_id: str) -> None:
        self._client = client
        self._session = session
        self._message_id = message_id
        self.began: int | None = None
        self._steps: dict[str, Json] = {}
        self._parts: dict[str, Json] = {}
        self._early_requests: dict[str, Json] = {}
        self._reported: set[tuple[str, str]] = set()

    def catch_up(self) -> Iterator[Update]:
        for message in self._client.messages(self._session):
            yield from self._on_message(message["info"])
            for part in message["parts"]:
                yield from self._on_part(part)

    def pending(self) -> Iterator[Update]:
        for request in self._client.pending(self._session):
            yield from self._on_request(request)

    def follow(self, events: Iterator[Json]) -> Iterator[Update]:
        for event in events:
            kind, data = event["type"], event["properties"]
            if kind == UNLOADED:
                break
            if kind == "server.heartbeat":
                if not self._client.is_busy(self._session):
                    yield from self.catch_up()
                    break
                yield Heartbeat()
            elif data.get("sessionID") == self._session:
                if kind == "session.idle" and self._is_complete():
                    break
                yield from self._on_event(kind, data)
        else:
            raise unavailable()
        yield from self.finish()

    def finish(self) -> Iterator[Update]:
        yield from self._ended_steps()
        if not self._is_complete():
            raise RunFailure("engine_interrupted", "The engine stopped in the middle of the turn.")

    def _is_complete(self) -> bool:
        return bool(self._steps) and all(map(_has_ended, self._steps.values()))

    def _on_event(self, kind: str, data: Json) -> Iterator[Update]:
        if kind == "message.updated":
            yield from self._on_message(data["info"])
        elif kind == "message.part.updated":
            yield from self._on_part(data["part"])
        elif kind == "message.part.delta":
            part = self._parts.get(data["partID"])
            if part and data["field"] == "text" and data["delta"]:
                yield Delta(data["delta"], part["type"] == "reasoning")
        elif kind == "permission.asked":
            yield from self._on_request(data)
        elif kind == "session.error":
            self._on_error(data.get("error", {}))

    def _on_message(self, info: Json) -> Iterator[Update]:
        if info["id"] == self._message_id:
            self.began = info["time"]["created"]
        elif info["role"] == "assistant" and self._is_ours(info):
            if info["id"] not in self._steps:
                yield from self._ended_steps()
            self._steps[info["id"]] = info

    def _is_ours(self, info: Json) -> bool:
        # Match by time, not by parent: after a compaction, the parent is OpenCode's own message.
        return self.began is not None and info["time"]["created"] >= self.began

    def _ended_steps(self) -> Iterator[Update]:
        for info in self._steps.values():
            if _has_ended(info):
                yield from self._once("step", FinishedStep.from_message(info))

    def _on_part(self, part: Json) -> Iterator[Update]:
        step = self._steps.get(part["messageID"])
        # A summary is OpenCode compacting its history, and not meant for the user.
        if step is None or step.get("summary"):
            return
        self._parts[part["id"]] = part
        if part["type"] == "text" and "end" in part.get("time", ()):
            yield from self._once("text", FinishedText(part["id"], part["text"]))
        elif part["type"] == "tool" and part["state"]["status"] != "pending":
            call = ToolCall.from_part(part)
            if ("result", call.id) not in self._reported:
                yield from self._once("call" if call.result is None else "result", call)
            if request := self._early_requests.pop(call.id, None):
                yield from self._on_request(request)

    def _on_request(self, request: Json) -> Iterator[Update]:
        tool = request.get("tool")
        if tool is None:
            self._client.reject(request["id"], "Only a call can be approved.")
            return
        call = tool["callID"]
        if tool["messageID"] not in self._steps or ("result", call) in self._reported:
            return
        if ("call", call) in self._reported:
            yield from self._once("request", Permission(request["id"], call))
        else:
            # A request can overtake its call, and nobody can decide without the arguments.
            self._early_requests[call] = request

    def _on_error(self, error: Json) -> None:
        if error.get("name") == "MessageAbortedError":
            return
        logger.error("OpenCode reported %s: %s", error.get("name"), error.get("data"))
        if not self._steps:
            raise RunFailure("engine_error", "The engine could not start the turn.")

    def _once(
        self, kind: str, update: FinishedText | ToolCall | Permission | FinishedStep
    ) -> Iterator[Update]:
        if (kind, update.id) not in self._reported:
            self._reported.add((kind, update.id))
            yield update


def _has_ended(info: Json) -> bool:
    return "completed" in info["time"]
