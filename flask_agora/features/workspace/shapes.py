"""Apart from the plugin, so that the routes can name it without importing the sandbox."""

from typing_extensions import TypedDict


class FileView(TypedDict):
    path: str
    size: int
    url: str
