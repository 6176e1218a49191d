"""Separate from the plugin, so that the routes need not import the sandbox."""

from typing_extensions import TypedDict


class FileView(TypedDict):
    path: str
    size: int
    url: str
