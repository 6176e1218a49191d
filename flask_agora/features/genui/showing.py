"""The tools with which the model shows components."""

from collections.abc import Iterator
from typing import Any

from flask_agora.features.genui.catalog import CatalogEntry, ComponentCatalog, dump, tree_text
from flask_agora.features.genui.partial import PartialTree
from flask_agora.host.arguments import Valid
from flask_agora.host.tools import Tool
from flask_agora.messages import Json, clean_all
from flask_agora.runs.active_call import ActiveCall
from flask_agora.runs.globals import current_call
from flask_agora.ui import Component, Container

_TREE = (
    "Show the user a component, or a tree of them, when that is clearer than prose. `props` are "
    "those of the definition that has the name of `type`."
)


def add_view(call: ActiveCall, tree: Json | None, text: str) -> None:
    """Add a view to the call. It is stored with the result, and sent to the client with it."""
    views = call.metadata.setdefault("ui", [])
    views.append(clean_all({"id": f"{call.id}-ui{len(views)}", "tree": tree, "text": text}))


def show_tools(catalog: ComponentCatalog, mode: str) -> Iterator[Tool]:
    if mode == "tree" and catalog.entries:
        yield _tool("show_ui", _TREE, catalog, None)
    elif mode == "components":
        for entry in catalog.entries.values():
            if not issubclass(entry.component, Container):
                about = entry.schema.get("description", entry.name)
                yield _tool(f"show_{entry.slug}", f"Show the user this: {about}", catalog, entry)


def _tool(
    name: str, description: str, catalog: ComponentCatalog, entry: CatalogEntry | None
) -> Tool:
    return Tool(
        function=_show,
        name=name,
        description=description,
        given_arguments=TreeArguments(catalog, entry),
        anonymous=True,
        speaks_to_user=True,
    )


def _show(root: Component) -> str:
    add_view(current_call, dump(root), tree_text(root))
    return "The user now sees it. Do not repeat its content."


class TreeArguments:
    """A whole tree, or with an entry, the props of that one component."""

    def __init__(self, catalog: ComponentCatalog, entry: CatalogEntry | None) -> None:
        self._catalog, self._entry = catalog, entry
        self.schema = entry.schema if entry else catalog.tree_schema

    def draft(self) -> PartialTree:
        return PartialTree(self._catalog, self._entry.name if self._entry else None)

    def validate(self, given: Any) -> Valid:
        root = self._catalog.load(
            {"type": self._entry.name, "props": given} if self._entry else given
        )
        return Valid({"root": root}, dump(root)["props"] if self._entry else dump(root))
