"""The components that an app knows, and trees of them as JSON: ``{type, props, children}``."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pydantic import ValidationError
from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from flask_agora.host.callbacks import as_text
from flask_agora.messages import Json
from flask_agora.ui import Component, Container
from flask_agora.values.errors import ConfigurationError, ToolError

MAX_DEPTH = 12
MAX_NODES = 200
_MAX_PROBLEMS = 10


class InvalidTree(ToolError):
    """A tree that the catalog refuses. The text tells the model what to correct."""


@dataclass(frozen=True)
class CatalogEntry:
    component: type[Component]

    def __post_init__(self) -> None:
        if not (isinstance(self.component, type) and issubclass(self.component, Component)):
            raise ConfigurationError(f"{self.component!r} must be a subclass of Component.")
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9]{0,39}", self.name):
            raise ConfigurationError(
                f"The component name {self.name!r} must be up to 40 ASCII letters and digits."
            )

    @property
    def name(self) -> str:
        return self.component.__name__

    @property
    def slug(self) -> str:
        return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", self.name).lower()

    @property
    def template(self) -> str:
        return f"agora/genui/{self.slug}.html"

    @cached_property
    def schema(self) -> Json:
        return self.component.model_json_schema(schema_generator=_Brief)


class _Brief(GenerateJsonSchema):
    """Omits titles, which only repeat the names and cost tokens in every request."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def model_schema(self, schema: Any) -> Json:
        return {key: value for key, value in super().model_schema(schema).items() if key != "title"}


class ComponentCatalog:
    def __init__(self, entries: Iterable[CatalogEntry]) -> None:
        """Of two entries with one name the later wins, so a host can replace a built-in."""
        self.entries = {entry.name: entry for entry in entries}

    @cached_property
    def tree_schema(self) -> Json:
        """The schema of one node. Providers refuse a union at the root, so it sits in `props`."""
        keys, schema = models_json_schema(
            [(entry.component, "validation") for entry in self.entries.values()],
            schema_generator=_Brief,
        )
        node = {
            "type": "object",
            "properties": {
                "type": {"type": "string", "enum": list(self.entries)},
                "props": {"anyOf": list(keys.values())},
                "children": {
                    "type": "array",
                    "items": {"type": "object"},
                    "description": "More nodes of this same shape, if the type has children.",
                },
            },
            "required": ["type", "props"],
        }
        return node | schema

    def load(self, tree: Any) -> Component:
        """Validate a tree, and name all that is wrong with it."""
        problems: list[str] = []
        root = self._load(tree, "root", problems, iter(range(MAX_NODES)))
        if root is None or problems:
            raise InvalidTree("Nothing was shown. " + " ".join(problems[:_MAX_PROBLEMS]))
        return root

    def _load(
        self, node: Any, path: str, problems: list[str], room: Iterator[int]
    ) -> Component | None:
        if next(room, None) is None or path.count(".") >= MAX_DEPTH:
            raise InvalidTree(f"A tree holds at most {MAX_NODES} nodes, {MAX_DEPTH} deep.")
        if problem := self._shape_problem(node):
            problems.append(f"{path}: {problem}.")
            return None
        children = [
            self._load(child, f"{path}.children[{index}]", problems, room)
            for index, child in enumerate(node.get("children") or [])
        ]
        try:
            component = self.entries[node["type"]].component.model_validate(node.get("props", {}))
        except ValidationError as error:
            for found in error.errors():
                place = ".".join([path, "props", *map(str, found["loc"])])
                problems.append(f"{place}: {found['msg']}.")
            return None
        if isinstance(component, Container):
            component.children = [child for child in children if child is not None]
        return component

    def _shape_problem(self, node: Any) -> str | None:
        if not isinstance(node, dict) or not node.keys() <= {"type", "props", "children"}:
            return "a node is an object of `type`, `props` and `children`"
        if (entry := self.entry_of(node)) is None:
            return f"`type` must be one of {', '.join(self.entries)}"
        if not isinstance(props := node.get("props", {}), dict) or "children" in props:
            return "`props` must be an object, with `children` beside it and not inside"
        if not isinstance(node.get("children") or [], list):
            return "`children` must be a list"
        if node.get("children") and not issubclass(entry.component, Container):
            return f"{entry.name} has no children"
        return None

    def entry_of(self, node: Any) -> CatalogEntry | None:
        name = node.get("type") if isinstance(node, dict) else None
        return self.entries.get(name) if isinstance(name, str) else None


def dump(component: Component) -> Json:
    props = component.model_dump(mode="json", by_alias=True, round_trip=True)
    node: Json = {"type": type(component).__name__, "props": props}
    if isinstance(component, Container):
        node["children"] = [dump(child) for child in component.children]
    return node


def walk(component: Component) -> Iterator[Component]:
    yield component
    if isinstance(component, Container):
        for child in component.children:
            yield from walk(child)


def tree_text(root: Component) -> str:
    texts = (as_text(each.as_text(), f"{type(each).__name__}.as_text") for each in walk(root))
    return "\n\n".join(filter(None, texts))
