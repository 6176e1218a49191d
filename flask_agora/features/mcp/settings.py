"""``AGORA_MCP_SERVER`` and ``AGORA_MCP_SERVERS``."""

import re
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StringConstraints, model_validator

from flask_agora.host.settings.base import Count, Seconds, Section, Switch

# No double underscore, which separates a server's name from its tools' names.
ServerName = Annotated[
    str, StringConstraints(pattern=r"^([A-Za-z0-9-]_?)*[A-Za-z0-9-]$", max_length=32)
]
ToolKind = Literal["action", "read"]


class McpServer(Section):
    """A server whose tools are imported."""

    command: Annotated[list[str], Field(min_length=1)] | None = None
    env: dict[str, str] = Field(default={}, repr=False)
    cwd: str | None = None
    url: str | None = Field(default=None, repr=False)
    headers: dict[str, str] | Callable[[], dict[str, str]] = Field(default={}, repr=False)
    kind: ToolKind | Literal["annotations"] | Callable[[dict[str, Any]], ToolKind] = "action"
    include: tuple[str, ...] = ("*",)
    exclude: tuple[str, ...] = ()
    roles: tuple[str, ...] | None = None
    approver: str | Annotated[list[str], Field(min_length=1)] = "requester"
    max_result: Count | None = None
    connect_timeout: Seconds = 10
    timeout: Seconds = 30
    refresh: Seconds = 300

    @model_validator(mode="after")
    def _has_one_transport(self) -> Self:
        if (self.command is None) == (self.url is None):
            raise ValueError("give either a `command` or a `url`")
        if self.url is not None and not re.match(r"https?://[^/]", self.url):
            raise ValueError("`url` must start with http:// or https://")
        if self.url and (self.env or self.cwd):
            raise ValueError("`env` and `cwd` go with a `command`, not a `url`")
        if self.command and self.headers:
            raise ValueError("`headers` go with a `url`, not a `command`")
        return self


class McpSettings(Section):
    mcp_server: Switch = False
    mcp_servers: dict[ServerName, McpServer] = Field(default_factory=dict)
