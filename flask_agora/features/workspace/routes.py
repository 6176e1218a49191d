"""The files in a thread's workspace, for its owner."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from flask import Response, send_file

from flask_agora.features.workspace.shapes import FileView
from flask_agora.routing.answers import FILE
from flask_agora.routing.bodies import Paging, page_of
from flask_agora.routing.routes import Caller, Routes
from flask_agora.values.errors import Refusal, ToolError, not_found
from flask_agora.values.shapes import Page

if TYPE_CHECKING:
    from flask_agora.features.workspace.folder import Folder

routes = Routes(when=lambda settings: settings.workspace)


@routes.get("/threads/<id>/files", query=Paging)
def list_workspace_files(caller: Caller, id: str, query: Paging) -> Page[FileView]:
    """The files in the thread's workspace, in order of path."""
    from flask_agora.features.workspace.plugin import file_view

    files = [file for file in _folder(caller, id).files() if file.path.isprintable()]
    start = query.cursor or "0"
    if not start.isdecimal():
        raise Refusal(400, "invalid_request", "cursor: it is not one that this list gave.")
    rest = list(enumerate(files, 1))[int(start) :]
    size = query.size(caller.runtime.settings.limits)
    return page_of(rest, size, lambda each: file_view(id, each[1]), lambda each: str(each[0]))


@routes.get("/threads/<id>/files/<path:path>", answers={200: FILE})
def download_workspace_file(caller: Caller, id: str, path: str) -> Response:
    """One file, always as a download: a page that the agent wrote must not run on this origin."""
    folder = _folder(caller, id)
    if not path.isprintable():
        raise not_found("file")
    try:
        file = folder.open(path)
    except ToolError:
        raise not_found("file") from None
    name = os.path.basename(path)
    response = send_file(file, "application/octet-stream", as_attachment=True, download_name=name)
    response.headers["Cache-Control"] = "no-store"
    response.headers["X-Content-Type-Options"] = "nosniff"
    response.headers["Content-Security-Policy"] = "default-src 'none'; sandbox"
    return response


def _folder(caller: Caller, thread_id: str) -> Folder:
    from flask_agora.features.workspace.plugin import Workspace

    thread = caller.runtime.threads.owned(caller.actor, thread_id)
    return caller.runtime.parts.get(Workspace).folder(thread.id)
