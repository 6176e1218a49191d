"""Turns a model's chunks into events as they come."""

import json
import time
from collections.abc import Iterator

from flask_agora.providers.base import (
    CallDelta,
    CallStart,
    Chunk,
    ProviderError,
    Reply,
    TextDelta,
    ThinkingDelta,
)
from flask_agora.runs.active import ActiveRun, Attempt
from flask_agora.runs.hooks import Hooks
from flask_agora.runs.transaction import Fenced
from flask_agora.streams.writer import Writer
from flask_agora.values import events
from flask_agora.values.events import Event


class _Speaker:
    """Opens each part of a message at its first delta, and closes them all at the end."""

    def __init__(self, writer: Writer, attempt: Attempt) -> None:
        self._writer, self._attempt = writer, attempt
        self._thinking: Event | None = None
        self._calls: dict[str, Event] = {}
        self._closers: list[Event] = []

    def open_text(self, first: str) -> Event:
        message_id = self._attempt.message_id
        self._stop_thinking()
        self._open(events.text_start(message_id))
        self._closers.append(events.text_end(message_id))
        content = events.text_content(message_id)
        self._writer.delta(content, first)
        # Yield to the reader, which a busy socket would otherwise keep from sending this.
        time.sleep(0)
        return content

    def say(self, chunk: Chunk) -> None:
        message_id = self._attempt.message_id
        if isinstance(chunk, ThinkingDelta) and chunk.text:
            if self._thinking is None:
                self._open(*events.reasoning_start(events.reasoning_id(message_id)))
                self._thinking = events.reasoning_content(events.reasoning_id(message_id))
            self._writer.delta(self._thinking, chunk.text)
        elif isinstance(chunk, CallStart):
            self._stop_thinking()
            self._open(events.call_start(chunk.id, chunk.name, message_id))
            self._attempt.call_ids.append(chunk.id)
            self._calls[chunk.id] = events.call_arguments(chunk.id)
            self._closers.append(events.call_end(chunk.id))
        elif isinstance(chunk, CallDelta) and chunk.text:
            self._writer.delta(self._calls[chunk.id], chunk.text)

    def finish(self) -> None:
        self._stop_thinking()
        for event in self._closers:
            self._writer.emit(event)

    def _open(self, *openers: Event) -> None:
        self._attempt.streamed = True
        for event in openers:
            self._writer.emit(event)

    def _stop_thinking(self) -> None:
        if self._thinking:
            for event in events.reasoning_end(self._thinking["messageId"]):
                self._writer.emit(event)
            self._thinking = None


def chunks_of(reply: Reply) -> Iterator[Chunk]:
    """Split a complete reply into chunks, as a model would have streamed it."""
    for part in reply.parts:
        if part["type"] == "text":
            yield TextDelta(part["text"])
        elif part["type"] == "call":
            yield CallStart(part["id"], part["name"])
            yield CallDelta(part["id"], json.dumps(part["arguments"]))
    yield reply


def relay(hooks: Hooks, run: ActiveRun, attempt: Attempt, chunks: Iterator[Chunk]) -> Reply:
    for hook in hooks.chunks:
        chunks = hook(run, chunks)
    speaker = _Speaker(run.writer, attempt)
    send, keep = run.writer.delta, attempt.text.append
    text: Event | None = None
    reply: Reply | None = None
    for chunk in chunks:
        if run.stopped:
            raise Fenced
        if type(chunk) is TextDelta:
            if chunk.text:
                keep(chunk.text)
                if text:
                    send(text, chunk.text)
                else:
                    text = speaker.open_text(chunk.text)
        elif type(chunk) is Reply:
            reply = chunk
        else:
            speaker.say(chunk)
    if reply is None:
        raise ended_early()
    speaker.finish()
    return reply


def ended_early() -> ProviderError:
    return ProviderError("model_interrupted", "The model's reply ended early.", retryable=True)
