"""What a rule's pattern is matched against: a command line, a path or plain text."""

import posixpath
import re
import shlex
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any, NamedTuple

from flask_agora.governance.permissions import shell
from flask_agora.governance.permissions.shell import Words
from flask_agora.host.tools import MatchedArgument

_MAX_PATH = 4096


class Target:
    """The base class stands for an unreadable argument, which may touch anything."""

    def touches(self, pattern: str) -> bool | None:
        """For deny and ask: whether any part of it matches, or ``None`` if that cannot be told."""
        return None

    def within(self, patterns: Sequence[str]) -> bool:
        """For allow: whether all of it is certain to match."""
        return False


def target_of(subject: MatchedArgument, arguments: Mapping[str, Any]) -> Target:
    value = arguments.get(subject.argument)
    if not isinstance(value, str):
        return Target()
    if subject.kind == "command":
        return _CommandLine(shell.parse(value))
    if subject.kind == "text":
        return _PlainText(value)
    return _Path(value, subject) if len(value) <= _MAX_PATH else Target()


@dataclass(frozen=True, slots=True)
class _PlainText(Target):
    text: str

    def touches(self, pattern: str) -> bool:
        return fnmatchcase(self.text, pattern)

    def within(self, patterns: Sequence[str]) -> bool:
        return any(map(self.touches, patterns))


@dataclass(frozen=True, slots=True)
class _Path(Target):
    path: str
    subject: MatchedArgument

    def touches(self, pattern: str) -> bool | None:
        # Some file systems ignore case, and how an accent is encoded.
        path, pattern, root = (
            unicodedata.normalize("NFC", text).casefold()
            for text in (self.path, pattern, self.subject.root)
        )
        return _path_matches(path, pattern, root, or_below=self.subject.kind == "folder")

    def within(self, patterns: Sequence[str]) -> bool:
        if self.subject.kind == "folder":
            patterns = [pattern for pattern in patterns if pattern.endswith(("**", "/"))]
        return any(_path_matches(self.path, each, self.subject.root) for each in patterns)


def _path_matches(path: str, pattern: str, root: str, *, or_below: bool = False) -> bool | None:
    pattern += "**" if pattern.endswith("/") else ""
    path, pattern = (posixpath.normpath(posixpath.join(root, text)) for text in (path, pattern))
    steps, wanted = ([s for s in text.split("/") if s not in ("", ".")] for text in (path, pattern))
    if path.startswith("/") != pattern.startswith("/") or ".." in steps or path.startswith("~"):
        return None

    def skipping(places: set[int]) -> set[int]:
        for place, step in enumerate(wanted):
            if place in places and step == "**":
                places.add(place + 1)
        return places

    # Every place in the pattern that the steps so far can have reached.
    places = skipping({0})
    for step in steps:
        fitting = (p for p in places if p < len(wanted) and fnmatchcase(step, wanted[p]))
        places = skipping({place + (wanted[place] != "**") for place in fitting})
    return bool(places) if or_below else len(wanted) in places


@dataclass(frozen=True, slots=True)
class _CommandLine(Target):
    script: shell.Script

    def touches(self, pattern: str) -> bool | None:
        wanted = _command_pattern(pattern)
        answers = {wanted.resembles(words) for words in self.script.commands}
        if True in answers or any(map(wanted.resembles, self.script.passed_on)):
            return True
        return None if None in answers or self.script.passed_on or self.script.unclear else False

    def within(self, patterns: Sequence[str]) -> bool:
        script, allowed = self.script, [_command_pattern(pattern) for pattern in patterns]
        climbs = any(".." in (words[0] or "").split("/") for words in script.commands)
        if script.unclear or script.does_more or climbs or not script.commands:
            return False
        return all(any(each.matches(words) for each in allowed) for words in script.commands)


class _CommandPattern(NamedTuple):
    words: tuple[str, ...]
    open_ended: bool

    def matches(self, words: Words) -> bool:
        if len(words) < len(self.words) or (len(words) > len(self.words) and not self.open_ended):
            return False
        pairs = zip(words, self.words, strict=False)
        return all(word is not None and fnmatchcase(word, wanted) for word, wanted in pairs)

    def resembles(self, words: Words) -> bool | None:
        """Match loosely, for deny and ask: ``/bin/rm`` is ``rm``, ``git -C x push`` a push."""
        if not self.words or words[0] is None:
            return not self.words or None
        # A pattern such as scripts/* names a folder. Any other names a program, wherever it is.
        in_folder = posixpath.basename(self.words[0]).startswith("*")
        plain = posixpath.normpath if in_folder else posixpath.basename
        program, rest = plain(words[0]), words[1:]
        named = self._replace(words=(plain(self.words[0]), *self.words[1:]))
        if not fnmatchcase(program, named.words[0]):
            return False
        if named.matches((program, *rest)):
            return True
        found = (any(w is None or fnmatchcase(w, each) for w in rest) for each in named.words[1:])
        return None if all(found) else False


@lru_cache(maxsize=1024)
def _command_pattern(pattern: str) -> _CommandPattern:
    """``git:*``, ``git *``, ``git log:*`` and ``git:log*`` all take any further arguments."""
    spaced = re.sub(r"^([^\s:]+):|:(?=\*$)", r"\1 ", pattern)
    words = shlex.split(spaced)
    return _CommandPattern(tuple(words[:-1] if words[-1] == "*" else words), pattern.endswith("*"))
