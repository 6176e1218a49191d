"""One rule: ``Tool`` or ``Tool(pattern)``."""

import re
import shlex
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import accumulate

from flask_agora.host.tools import MatchedArgument
from flask_agora.values.errors import ConfigurationError

_RULE = re.compile(r"([A-Za-z0-9_*-]+)(?:\((.*)\))?")
# Each of these would never match, and a deny rule that never matches is a hole.
_MISTAKES = {
    r"^$": "its pattern is empty; leave the parentheses out to mean every call",
    r"[;|&<>]": "a pattern is matched against one command, so it cannot hold ; | & < or >",
    r"\{.*,.*\}": "braces are not expanded; write one rule for each alternative",
    r"[^/]\*\*|\*\*[^/]": "** must be a whole step of a path, as in docs/**/*.md",
    r"[\u2018\u2019\u201c\u201d\u2013\u2014]": "it has a curly quote or a long dash; retype it",
}


@dataclass(frozen=True, slots=True)
class PermissionRule:
    tool: str
    pattern: str | None
    place: str
    """Where it was written, for error messages."""

    @classmethod
    def parse(cls, text: str, place: str) -> "PermissionRule":
        """Raises `ValueError`, which names the place."""
        found = _RULE.fullmatch(text.strip())
        pattern = found[2].strip() if found and found[2] is not None else None
        problem = _problem_in(pattern) if found else "write Tool or Tool(pattern), one to an item"
        if problem or not found:
            raise ValueError(f"{place}: {text!r} is not a rule: {problem}")
        return cls(found[1], pattern, place)

    def applies_to(self, tool: str, subject: MatchedArgument | None) -> bool:
        if self.pattern is None:
            return fnmatchcase(tool, self.tool)
        if self.tool != tool:
            # A pattern for several tools is a path. As a command it would mean something else.
            is_path = subject is not None and subject.kind in ("path", "folder")
            return is_path and fnmatchcase(tool, self.tool)
        if subject is None:
            raise ConfigurationError(
                f"AGORA_PERMISSIONS, {self.place}: {tool} has no argument that {self} could "
                "match. Declare one with command= or path=, or leave the pattern out."
            )
        return True

    def __str__(self) -> str:
        return self.tool if self.pattern is None else f"{self.tool}({self.pattern})"


def _problem_in(pattern: str | None) -> str | None:
    if pattern is None:
        return None
    if not pattern.isprintable():
        return "it holds an invisible character, such as a tab or a no-break space"
    depths = [0, *accumulate((c == "(") - (c == ")") for c in pattern)]
    if min(depths) < 0 or depths[-1]:
        return "its parentheses do not pair up; write one rule to an item"
    try:
        shlex.split(pattern)
    except ValueError:
        return "it has an unclosed quote, or ends in a backslash"
    return next((why for mistake, why in _MISTAKES.items() if re.search(mistake, pattern)), None)
