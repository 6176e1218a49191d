"""What a detector is, and the ones that a host describes: patterns, keywords and functions."""

import operator
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import re2

from flask_agora.values.errors import ConfigurationError

Span = tuple[int, int]

_LOOKALIKES = {
    **dict.fromkeys([0xA0, *range(0x2000, 0x200B), 0x202F, 0x3000], " "),
    **dict.fromkeys([*range(0x2010, 0x2014), 0x2212], "-"),
    **dict.fromkeys([0x2018, 0x2019], "'"),
    **dict.fromkeys([0x201C, 0x201D], '"'),
    **{wide: chr(wide - 0xFEE0) for wide in range(0xFF01, 0xFF5F)},
}
_LOOKALIKE = re.compile(f"[{''.join(map(chr, _LOOKALIKES))}]")
# Scripts that are written without spaces have no word boundaries. Ignoring case is slow to compile.
_LETTER = r"(?-i:[0-9A-Za-z\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u06ff])"
_ESCAPED_BLANK = re.compile(r"\\[nrt]")


@dataclass(frozen=True, slots=True)
class Detector:
    kind: str
    find: Callable[[str], Iterable[Span]]
    reach: int | None
    """Characters that must follow the first word of a match before it is sure to be seen.

    ``None`` means that only the whole text tells, so an answer cannot be streamed.
    """


def plain(text: str) -> str:
    """Undo typography and JSON escapes, with every character staying in its place."""
    if not text.isascii():
        text = _LOOKALIKE.sub(lambda match: _LOOKALIKES[ord(match[0])], text)
    return _ESCAPED_BLANK.sub("  ", text).replace('\\"', '""')


def linear(pattern: str) -> Any:
    """Compile with RE2, which never backtracks."""
    options = re2.Options()
    options.log_errors = False
    options.max_mem = 32 << 20
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        raise ConfigurationError(
            f"The guardrail pattern {pattern!r} is not valid: {error}. Patterns use RE2 syntax, "
            "which has no look-around or back-references; a function can check for those."
        ) from None


def regex_detector(kind: str, pattern: str, max_length: int | None) -> Detector:
    compiled = linear(pattern)

    def find(text: str) -> Iterator[Span]:
        # The pattern may be about the very characters that `plain` replaces.
        for version in {text, plain(text)}:
            for match in compiled.finditer(version):
                yield match.span()

    return Detector(kind, find, max_length)


def keyword_detector(kind: str, keywords: Sequence[str]) -> Detector:
    """Whole words and phrases, in any case and with up to eight blanks between words."""
    phrases = [plain(keyword).split() for keyword in sorted(keywords, key=len, reverse=True)]
    # Grouped by their first letter, since every alternative would be tried at every character.
    groups: dict[str, list[list[str]]] = {}
    for words in phrases:
        groups.setdefault(words[0][0].casefold(), []).append(words)
    compiled = re.compile("|".join(map(_group_pattern, groups.values())), re.IGNORECASE)

    def find(text: str) -> Iterator[Span]:
        return (match.span() for match in compiled.finditer(plain(text)))

    return Detector(kind, find, max(len(" " * 8) + len((" " * 8).join(words)) for words in phrases))


def _group_pattern(phrases: list[list[str]]) -> str:
    first = phrases[0][0][0]
    before = f"(?<!{_LETTER})" if re.match(_LETTER, first) else ""
    return f"(?={re.escape(first)}){before}(?:{'|'.join(map(_phrase_pattern, phrases))})"


def _phrase_pattern(words: list[str]) -> str:
    after = f"(?!{_LETTER})" if re.match(_LETTER, words[-1][-1]) else ""
    return r"\s{1,8}".join(map(re.escape, words)) + after


def function_detector(
    kind: str, function: Callable[[str], Any], max_length: int | None
) -> Detector:
    """The function returns ``(start, end)`` pairs or matches, or ``True`` for the whole text."""

    def find(text: str) -> Iterator[Span]:
        found = function(text)
        if isinstance(found, re.Match):
            found = [found]
        for item in [(0, len(text))] if found is True else found or ():
            start, end = item.span() if isinstance(item, re.Match) else map(operator.index, item)
            if not 0 <= start <= end <= len(text):
                raise ValueError("A detector returned a span outside the text.")
            yield start, end

    return Detector(kind, find, max_length)
