"""Passes a reply's text through a filter, both as it streams and as it will be stored."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Protocol

from flask_agora.messages import Message, Part, clean, text_part
from flask_agora.providers.base import Chunk, Reply, TextDelta


class TextFilter(Protocol):
    def feed(self, delta: str) -> str:
        """Take a delta, and return the text that may be shown now."""

    def finish(self) -> str:
        """Return the text that is still held back."""


def whole(text_filter: TextFilter, text: str) -> str:
    return text_filter.feed(text) + text_filter.finish()


def filter_text(chunks: Iterator[Chunk], new_filter: Callable[[], TextFilter]) -> Iterator[Chunk]:
    text_filter = new_filter()
    received: list[str] = []
    shown: list[str] = []
    for chunk in chunks:
        if type(chunk) is TextDelta:
            received.append(chunk.text)
            shown.append(text_filter.feed(clean(chunk.text)))
            # Yield even an empty delta, since a cancel is noticed only between chunks.
            yield TextDelta(shown[-1])
        elif type(chunk) is Reply:
            text = Message("assistant", chunk.parts).text
            if text == "".join(received):
                shown.append(text_filter.finish())
                yield TextDelta(shown[-1])
            else:
                shown = [whole(new_filter(), clean(text))]
            final = "".join(shown)
            yield chunk if final == text else replace(chunk, parts=_with_text(chunk.parts, final))
        else:
            yield chunk


def _with_text(parts: list[Part], text: str) -> list[Part]:
    others = [part for part in parts if part["type"] != "text"]
    place = next((i for i, part in enumerate(parts) if part["type"] != "opaque"), len(parts))
    return [*others[:place], text_part(text), *others[place:]] if text else others
