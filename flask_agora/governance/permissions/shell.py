"""Finds the commands in a Bash command line.

The grammar does not read all input as Bash does. So only syntax that is listed here is trusted,
and anything else makes the line unclear, which no pattern allows.
"""

import posixpath
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise
from typing import TYPE_CHECKING

from flask_agora.values.errors import ConfigurationError

if TYPE_CHECKING:
    from tree_sitter import Language, Node

Words = tuple[str | None, ...]
"""A program and its arguments. ``None`` is a word that is known only once it runs."""

MAX_CHARS = 20_000
_MAX_NESTING = 2
_WORDS_PASSED_ON = 16

_PLAIN = {
    *("program", "list", "pipeline", "subshell", "compound_statement", "negated_command"),
    *("command", "command_name", "command_substitution", "process_substitution", "comment"),
    *("word", "number", "raw_string", "string", "string_content", "concatenation"),
    *("simple_expansion", "expansion", "variable_name", "special_variable_name"),
    *("redirected_statement", "file_redirect", "file_descriptor"),
}
_MORE_THAN_COMMANDS = {
    *("variable_assignment", "for_statement", "while_statement", "do_group"),
    *("if_statement", "elif_clause", "else_clause"),
}
_ON_ONE_LINE = ("command", "concatenation", "file_redirect", "redirected_statement")
_RUNNERS = {
    *("bash", "sh", "dash", "zsh", "ksh", "busybox", "eval", "source", ".", "trap", "alias"),
    *("env", "sudo", "doas", "su"),
    *("exec", "command", "builtin", "coproc", "xargs", "parallel", "hash"),
    *("time", "timeout", "nice", "ionice", "nohup", "setsid", "stdbuf", "watch", "flock", "chroot"),
}
_FIND_RUNS = {"-exec", "-execdir", "-ok", "-okdir"}

# Backquotes, odd white space and escaped white space, other than " \" at the end of a line.
_MISREAD = re.compile(r"`|[\x00-\x08\x7f]|[^\S \t\n]|\\[ \t]|(?<![ \t])\\\n|\n\\|\ufeff|\u200b")
_SHAPES = {
    "word": re.compile(r"[^\s;&|<>()$]*(?:\\[;()][^\s;&|<>()$]*)*"),
    "simple_expansion": re.compile(r"\$(?:\w+|[@*#?$!-])"),
    "expansion": re.compile(r"\$\{\w+\}"),
}
_HARMLESS_REDIRECT = re.compile(r"\d?[<>]&[\d-]|[\d&]?(?:>>?|<) ?/dev/null")
_BLANKS = re.compile(rb"(?:[ \t]|\\\n)*")


@dataclass(slots=True)
class Script:
    commands: list[Words] = field(default_factory=list)
    passed_on: list[Words] = field(default_factory=list)
    """A guess at the commands that a wrapper such as ``sudo`` or ``sh -c`` will run."""
    unclear: bool = False
    """There may be commands that were not found."""
    does_more: bool = False
    """The line also sets variables, redirects to files or has control flow."""


@cache
def language() -> "Language":
    try:
        import tree_sitter_bash
        from tree_sitter import Language
    except ImportError as error:
        raise ConfigurationError(
            "Permission rules for commands need a shell parser. Install flask-agora[shell]."
        ) from error
    return Language(tree_sitter_bash.language())


def parse(line: str, nesting: int = 0) -> Script:
    if len(line) > MAX_CHARS:
        return Script(unclear=True)
    grammar = language()
    from tree_sitter import Parser

    source = line.encode(errors="replace")
    root = Parser(grammar).parse(source).root_node
    script = Script(unclear=root.has_error or bool(_MISREAD.search(line)))
    for node in _descendants(root):
        script.unclear = script.unclear or not _is_trusted(node, source)
        script.does_more = script.does_more or _does_more(node)
        if node.type == "command" and (name := node.child_by_field_name("name")):
            arguments = node.children_by_field_name("argument")
            words = tuple(map(_value, [*name.children, *arguments]))
            script.commands.append(words or (None,))
    for words in script.commands:
        script.passed_on += _passed_on(words, nesting)
    return script


def _descendants(root: "Node") -> Iterator["Node"]:
    stack = [root]
    while stack:
        node = stack.pop()
        yield node
        stack += reversed(node.named_children)


def _text(node: "Node") -> str:
    return (node.text or b"").decode(errors="replace")


def _is_trusted(node: "Node", source: bytes) -> bool:
    kind = node.type
    if kind in _SHAPES:
        return bool(_SHAPES[kind].fullmatch(_text(node)))
    if kind in ("raw_string", "string_content"):
        # Some builtins evaluate their arguments, quoted or not.
        return "$(" not in _text(node)
    if kind == "comment":
        return node.start_byte == 0 or source[node.start_byte - 1] in b" \t\n"
    if kind == "file_redirect" and len(node.children_by_field_name("destination")) > 1:
        # The grammar takes the arguments that follow a redirection for files.
        return False
    if kind in _ON_ONE_LINE:
        gaps = pairwise(node.children)
        return all(_BLANKS.fullmatch(source, a.end_byte, b.start_byte) for a, b in gaps)
    return kind in _PLAIN or kind in _MORE_THAN_COMMANDS


def _does_more(node: "Node") -> bool:
    if node.type == "file_redirect":
        return not _HARMLESS_REDIRECT.fullmatch(_text(node))
    return node.type in _MORE_THAN_COMMANDS


def _value(node: "Node") -> str | None:
    """The word that the program gets, if that is certain."""
    for piece in node.children if node.type == "concatenation" else [node]:
        if piece.type == "string":
            expands = any(part.type != "string_content" for part in piece.named_children)
            if expands or "\\" in _text(piece):
                return None
        elif piece.type not in ("word", "number", "raw_string") or (
            piece.type == "word" and re.search(r"[*?\[{]|^~", _text(piece))
        ):
            return None
    try:
        [word] = shlex.split(_text(node))
    except ValueError:
        return None
    return word


def _passed_on(words: Words, nesting: int) -> Iterator[Words]:
    program = posixpath.basename(words[0] or "")
    if not (program in _RUNNERS or (program == "find" and _FIND_RUNS.intersection(words))):
        return
    # It may also take its commands from a file or a pipe.
    yield (None,)
    for start, word in enumerate(words[1:], 1):
        yield words[start : start + _WORDS_PASSED_ON]
        if word and " " in word and nesting < _MAX_NESTING:
            inner = parse(word, nesting + 1)
            yield from inner.commands + inner.passed_on
