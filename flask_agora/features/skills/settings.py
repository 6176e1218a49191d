"""``AGORA_SKILLS``."""

from os import PathLike
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from flask_agora.host.settings.base import Count, OneOrMany, Section, Switch


def _as_folders(value: Any) -> Any:
    return {"folders": value} if isinstance(value, str | PathLike | list | tuple) else value


class SkillOptions(Section):
    folders: Annotated[list[Path], OneOrMany] = Field(default_factory=list)
    max_skills: Count = 50
    anonymous: Switch = False


class SkillSettings(Section):
    skills: Annotated[SkillOptions, BeforeValidator(_as_folders)] = Field(
        default_factory=SkillOptions
    )
