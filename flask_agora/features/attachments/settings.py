"""``AGORA_ATTACHMENTS``."""

from pathlib import Path
from typing import Annotated, Protocol, runtime_checkable

from pydantic import Field

from flask_agora.host.settings.base import Count, Seconds, Section, Switch, switchable


@runtime_checkable
class FileStore(Protocol):
    """Where the bytes of attachments live. Every process must reach the same one."""

    def put(self, key: str, data: bytes) -> None: ...

    def get(self, key: str) -> bytes | None:
        """`None` if there is no such file."""

    def delete(self, key: str) -> None:
        """A missing file is no error."""


class AttachmentOptions(Section):
    enabled: Switch = True
    anonymous: Switch = False
    store: Path | FileStore | None = None
    max_bytes: Count = 20 * 2**20
    max_unsent: Count = 50
    unsent_ttl: Seconds = 24 * 3600
    max_tokens: int = Field(default=100_000, ge=4000)  # Room for any one image.


class AttachmentSettings(Section):
    attachments: Annotated[AttachmentOptions, switchable({"enabled": False})] = AttachmentOptions()
