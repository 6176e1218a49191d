"""``AGORA_MEMORY``."""

from typing import Annotated

from flask_agora.host.settings.base import Count, Section, Switch, Switchable


class MemoryOptions(Section):
    max_memories: Count = 20
    max_chars: Count = 240
    remember: Switch = True
    anonymous: Switch = False


class MemorySettings(Section):
    memory: Annotated[MemoryOptions | None, Switchable] = None
