"""Gives the model its tools for showing components, and presents the results of the host's."""

import functools
import logging
from collections.abc import Iterator
from typing import Any

from markupsafe import Markup
from pydantic import BaseModel, ValidationError

from flask_agora import ui
from flask_agora.features.genui.catalog import CatalogEntry, ComponentCatalog, dump, tree_text, walk
from flask_agora.features.genui.partial import PartialTree
from flask_agora.features.genui.render import render
from flask_agora.features.genui.settings import GenuiSettings
from flask_agora.features.genui.showing import TreeArguments, add_view, show_tools
from flask_agora.features.genui.state import ClientUi
from flask_agora.host.arguments import problems
from flask_agora.host.declarations import Declarations
from flask_agora.host.tools import Tool
from flask_agora.messages import Json
from flask_agora.providers.base import CallDelta, CallStart, Chunk
from flask_agora.runs.active import ActiveRun
from flask_agora.runs.active_call import ActiveCall
from flask_agora.runs.hook_protocols import AddsTools, FiltersReply, OnSend, PresentsResults
from flask_agora.runs.submission import Submission
from flask_agora.ui import Component
from flask_agora.values import events
from flask_agora.values.errors import Refusal

log = logging.getLogger(__name__)


class _Drawable(BaseModel):
    name: str
    version: int = 1


class _Capabilities(BaseModel):
    components: list[_Drawable] | None = None


class GenerativeUi(OnSend, AddsTools, FiltersReply, PresentsResults):
    def __init__(self, settings: GenuiSettings, declarations: Declarations) -> None:
        self._declarations, self._settings = declarations, settings.genui
        self._catalog_at = functools.lru_cache(1)(self._build_catalog)
        self._tools_for = functools.lru_cache(32)(self._build_tools)

    @property
    def catalog(self) -> ComponentCatalog:
        return self._catalog_at(self._declarations.version)

    def tool_names(self) -> list[str]:
        return list(self._tools_for(tuple(self.catalog.entries.values())))

    def render(self, view: Json) -> Markup:
        return render(self.catalog, view)

    def send(self, submission: Submission) -> None:
        try:
            _Capabilities.model_validate(ClientUi(submission).ui_capabilities or {})
        except ValidationError as error:
            raise Refusal(400, "invalid_request", f"uiCapabilities.{problems(error)}") from None

    def tools(self, run: ActiveRun) -> Iterator[Tool]:
        # What a sub-agent says goes to its parent, not to the user.
        if run.record.parent_id is None:
            yield from self._tools_for(self._drawable(run)).values()

    def chunks(self, run: ActiveRun, chunks: Iterator[Chunk]) -> Iterator[Chunk]:
        return self._drafted(run, chunks) if self._settings and self._settings.partial else chunks

    def present(self, call: ActiveCall, value: Any) -> None:
        """Present a result as components. An error here does not affect the result."""
        if (present := call.tool.present) is None:
            return
        try:
            shown = present(value)
            roots = shown if isinstance(shown, list | tuple | Iterator) else [shown]
            for root in [self._checked(root) for root in roots if root is not None]:
                drawable = {entry.component for entry in self._drawable(call.run)}
                fits = all(type(component) in drawable for component in walk(root))
                add_view(call, dump(root) if fits else None, tree_text(root))
        except Exception as error:
            if handler := self._declarations.callback.get("presentation_error_handler"):
                handler(call, error)
            else:
                log.warning("The result of %s could not be presented.", call.name, exc_info=True)

    def _checked(self, root: Any) -> Component:
        if not isinstance(root, Component):
            raise TypeError(f"present must return components, not a {type(root).__name__}.")
        return self.catalog.load(dump(root))

    def _drafted(self, run: ActiveRun, chunks: Iterator[Chunk]) -> Iterator[Chunk]:
        drafts: dict[str, PartialTree] = {}
        for chunk in chunks:
            yield chunk
            if type(chunk) is CallStart:
                tool = next((t for t in self.tools(run) if t.name == chunk.name), None)
                if tool and isinstance(tool.arguments, TreeArguments):
                    drafts[chunk.id] = tool.arguments.draft()
            elif type(chunk) is CallDelta and chunk.id in drafts:
                tree = drafts[chunk.id].feed(chunk.text)
                if tree:
                    view = {"id": f"{chunk.id}-ui0", "tree": tree, "text": "", "partial": True}
                    run.publish(events.custom("ui", view | {"toolCallId": chunk.id}))

    def _drawable(self, run: ActiveRun) -> tuple[CatalogEntry, ...]:
        """What this run's client can draw: everything, unless it said otherwise."""
        entries = self.catalog.entries.values()
        given = _Capabilities.model_validate(ClientUi(run.record).ui_capabilities or {}).components
        if given is None:
            return tuple(entries)
        known = {(each.name, each.version) for each in given}
        return tuple(
            entry for entry in entries if (entry.name, entry.component.__version__) in known
        )

    def _build_catalog(self, version: int) -> ComponentCatalog:
        frame: list[Any] = [ui.Frame] if self._settings and self._settings.iframe else []
        own: list[Any] = self._declarations.callbacks["component"]
        return ComponentCatalog(map(CatalogEntry, [*ui.BUILTINS, *frame, *own]))

    def _build_tools(self, drawable: tuple[CatalogEntry, ...]) -> dict[str, Tool]:
        if (settings := self._settings) is None:
            return {}

        def is_offered(entry: CatalogEntry) -> bool:
            if settings.builtins is not None and entry.component in ui.BUILTINS:
                return entry.name in settings.builtins
            return not entry.component.__internal__

        offered = ComponentCatalog(filter(is_offered, drawable))
        return {tool.name: tool for tool in show_tools(offered, settings.mode)}
