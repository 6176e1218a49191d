"""Glob patterns, matched against paths in memory so that no link is followed."""

import itertools
import math
import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from flask_agora.features.workspace.folder import split
from flask_agora.values.errors import ToolError

_MAX_LENGTH = 300
_MAX_ALTERNATIVES = 32


def matching(pattern: str, paths: Iterable[str]) -> list[str]:
    """The paths that match: ``*`` stays in one folder, ``**`` spans any, ``{a,b}`` is either."""
    alternatives = [split(alternative) for alternative in _expand(pattern)]
    return [
        path for path in paths if any(_matches(steps, path.split("/")) for steps in alternatives)
    ]


def _expand(pattern: str) -> list[str]:
    pieces = re.split(r"\{([^{}]*,[^{}]*)\}", pattern[:_MAX_LENGTH])
    choices = [piece.split(",") if index % 2 else [piece] for index, piece in enumerate(pieces)]
    if len(pattern) > _MAX_LENGTH or math.prod(map(len, choices)) > _MAX_ALTERNATIVES:
        raise ToolError(
            f"A pattern may have {_MAX_LENGTH} characters and {_MAX_ALTERNATIVES} alternatives."
        )
    return ["".join(choice) for choice in itertools.product(*choices)]


def _matches(steps: Sequence[str], names: Sequence[str]) -> bool:
    # How many names the steps so far can have used up. Unlike backtracking, this stays linear.
    reached = {0}
    for step in steps:
        if step == "**":
            reached = set(range(min(reached), len(names) + 1))
        else:
            reached = {at + 1 for at in reached if at < len(names) and fnmatchcase(names[at], step)}
        if not reached:
            return False
    return len(names) in reached
