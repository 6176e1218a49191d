"""The setting ``AGORA_ENGINE``."""

from typing import Annotated, Any

from pydantic import AfterValidator

from flask_agora.host.settings.base import Section

_METHODS = {"check", "tools", "step", "end", "erase"}


def _engine(value: Any) -> Any:
    if value is not None and (isinstance(value, type) or not set(dir(value)) >= _METHODS):
        raise ValueError("it must be an engine, such as flask_agora.engines.opencode.OpenCode(...)")
    return value


class EngineSettings(Section):
    engine: Annotated[Any, AfterValidator(_engine)] = None
