"""A skill: a procedure that the model loads when a task calls for it."""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

SkillScope = Literal["actor", "tenant", "global"]
SCOPES: tuple[SkillScope, ...] = get_args(SkillScope)

Report = Callable[[str], object]
"""Called with the reason that something was left out."""

_NAME = re.compile(r"\w[\w .-]{0,63}")
_MAX_DESCRIPTION = 4000
"""Each description is in every prompt. The format allows 1,024, which real skills exceed."""


@dataclass(slots=True)
class Skill:
    name: str
    description: str
    instructions: str
    scope: SkillScope = "global"
    """Of two skills with one name, the narrower is used."""
    folder: Path | None = None
    """Holds further files that the model may read."""

    def __post_init__(self) -> None:
        self.name = unicodedata.normalize("NFC", self.name.strip())
        self.description = " ".join(self.description.split())
        if not _NAME.fullmatch(self.name):
            raise ValueError(
                f"a skill's name is 1 to 64 letters, digits and hyphens: {self.name!r}"
            )
        if not self.description:
            raise ValueError("a skill needs a description")
        if len(self.description) > _MAX_DESCRIPTION:
            self.description = self.description[: _MAX_DESCRIPTION - 1] + "…"
        if self.scope not in SCOPES:
            raise ValueError(f"a skill's scope is one of {', '.join(SCOPES)}: {self.scope!r}")
