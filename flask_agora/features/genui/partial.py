"""Drafts of a tree that the model is still writing."""

import time
from collections.abc import Iterator
from typing import Any

from pydantic import ValidationError
from pydantic_core import from_json

from flask_agora.features.genui.catalog import (
    MAX_DEPTH,
    MAX_NODES,
    CatalogEntry,
    ComponentCatalog,
    dump,
)
from flask_agora.messages import Json
from flask_agora.ui import Container, Frame

_INTERVAL = 0.1
_GROWTH = 1.1


class PartialTree:
    """Collects a call's argument deltas, and now and then gives the tree so far.

    Every node of a draft is either valid or a skeleton: ``{"type": …, "pending": true}``.
    """

    def __init__(self, catalog: ComponentCatalog, component: str | None = None) -> None:
        """`component` is given when the arguments are its props, rather than a whole tree."""
        self._catalog = catalog
        self._component = component
        self._deltas: list[str] = []
        self._size = self._due_size = 0
        self._due_time = 0.0
        self._last: Json | None = None

    def feed(self, delta: str) -> Json | None:
        self._deltas.append(delta)
        self._size += len(delta)
        if self._size < self._due_size or time.monotonic() < self._due_time:
            return None
        # Each draft reads all the text again: only growing gaps keep the total work linear.
        self._due_size = int(self._size * _GROWTH)
        try:
            value = from_json("".join(self._deltas), allow_partial="trailing-strings")
        except (ValueError, TypeError):
            return None
        if self._component:
            value = {"type": self._component, "props": value}
        tree = self._node(value, 1, iter(range(MAX_NODES)))
        if tree is None or tree == self._last:
            return None
        self._last, self._due_time = tree, time.monotonic() + _INTERVAL
        return tree

    def _node(self, value: Any, depth: int, room: Iterator[int]) -> Json | None:
        entry = self._catalog.entry_of(value)
        if entry is None or depth > MAX_DEPTH or next(room, None) is None:
            return None
        node = _valid_so_far(entry, value.get("props", {}))
        if issubclass(entry.component, Container) and isinstance(value.get("children"), list):
            children = (self._node(child, depth + 1, room) for child in value["children"])
            node["children"] = [child for child in children if child]
        return node


def _valid_so_far(entry: CatalogEntry, props: Any) -> Json:
    # Half a script must not run, so a frame waits until it is whole.
    if isinstance(props, dict) and not issubclass(entry.component, Frame):
        for attempt in (props, _without_last_item(props)):
            try:
                return dump(entry.component.model_validate(attempt))
            except ValidationError:
                continue
    return {"type": entry.name, "pending": True}


def _without_last_item(props: Json) -> Json:
    """Drop what is being written just now: the last prop, or its last item if it is a list."""
    props = dict(props)
    if props:
        name, last = props.popitem()
        if isinstance(last, list):
            props[name] = last[:-1]
    return props
