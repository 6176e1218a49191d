"""The host's own context providers, input processors and output processors."""

import pickle
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from flask_agora.host.callbacks import as_text
from flask_agora.host.declarations import Declarations, OutputProcessor
from flask_agora.host.functions import name_of
from flask_agora.host.json_values import is_text
from flask_agora.loop.text_filters import filter_text
from flask_agora.providers.base import Chunk, ModelRequest, Reply, ThinkingDelta
from flask_agora.runs.active import ActiveRun
from flask_agora.runs.hook_protocols import AddsContext, FiltersPrompt, FiltersReply
from flask_agora.values.errors import ConfigurationError

_MIN_STEP = 16


class Processors(AddsContext, FiltersPrompt, FiltersReply):
    def __init__(self, declarations: Declarations) -> None:
        self._callbacks = declarations.callbacks

    def context(self, run: ActiveRun) -> str | None:
        if not (providers := self._callbacks.get("context_provider")):
            return None
        with run.host():
            texts = [
                as_text(provider(run.actor), f"The context provider {name_of(provider)}")
                for provider in providers
            ]
        return "\n\n".join(filter(None, texts))

    def prompt(self, run: ActiveRun, request: ModelRequest) -> None:
        if not (processors := self._callbacks.get("input_processor")):
            return
        # Copied, since later steps start from the same messages and schemas. deepcopy is slower.
        shared = request.messages, request.tools
        request.messages, request.tools = pickle.loads(pickle.dumps(shared))
        with run.host():
            for processor in processors:
                if processor(request) not in (None, request):
                    raise ConfigurationError(
                        f"The input processor {name_of(processor)} returned a value. "
                        "Have it change the request in place."
                    )
            _coerce_texts(request)

    def chunks(self, run: ActiveRun, chunks: Iterator[Chunk]) -> Iterator[Chunk]:
        if not (processors := self._callbacks.get("output_processor")):
            return chunks
        for processor in processors:
            assert isinstance(processor, OutputProcessor)
            process = partial(_process, run, processor)
            chunks = filter_text(chunks, partial(_GrowingPrefix, process, processor.lookback))
        return map(_without_thinking, chunks)


def _coerce_texts(request: ModelRequest) -> None:
    """Convert to text whatever the input processors left in a text's place."""
    request.system = as_text(request.system, "An input processor")
    for message in request.messages:
        for part in message.parts:
            if type(part.get("text", "")) is not str:
                part["text"] = as_text(part["text"], "An input processor")


def _process(run: ActiveRun, processor: OutputProcessor, text: str) -> str:
    with run.host():
        verdict = processor(text)
        if verdict is None:
            return text
        source = f"The output processor {name_of(processor.function)}"
        if not is_text(verdict):
            raise ConfigurationError(
                f"{source} returned {type(verdict)}. Return text or None, or raise OutputRejected."
            )
        return as_text(verdict, source)


def _without_thinking(chunk: Chunk) -> Chunk:
    """Hide thinking, which could leak what a processor removes. The model still gets it back."""
    if isinstance(chunk, ThinkingDelta):
        return ThinkingDelta("")
    if isinstance(chunk, Reply):
        parts = [part | {"text": ""} if part["type"] == "opaque" else part for part in chunk.parts]
        return replace(chunk, parts=parts)
    return chunk


class _GrowingPrefix:
    """Processes all the text so far, and emits the result except for its last characters."""

    def __init__(self, process: Callable[[str], str], lookback: int | None) -> None:
        self._process, self._lookback = process, lookback
        self._deltas: list[str] = []
        self._length = 0
        self._next_pass = (lookback or 0) + 1
        self._emitted = ""

    def feed(self, delta: str) -> str:
        self._deltas.append(delta)
        self._length += len(delta)
        if self._lookback is None or self._length < self._next_pass:
            return ""
        # Passes thin out as the text grows, so that their total cost is linear in it.
        self._next_pass = self._length + max(_MIN_STEP, self._length // 16)
        return self._emit(self._lookback)

    def finish(self) -> str:
        return self._emit(0) if self._length else ""

    def _emit(self, held: int) -> str:
        result, start = self._process("".join(self._deltas)), len(self._emitted)
        if not result.startswith(self._emitted):
            raise ConfigurationError(
                "An output processor changed text that had been sent. Raise its lookback, or "
                "leave that out to have the whole answer held."
            )
        self._emitted = result[: max(len(result) - held, start)]
        return self._emitted[start:]
