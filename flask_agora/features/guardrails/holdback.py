"""Emit streamed text only as far as no later delta can change the verdict on it."""

from collections.abc import Callable, Sequence

from flask_agora.features.guardrails.rules import Finding, GuardrailRule, Scanner, merged

_MIN_STEP = 48
_MAX_STEP = 512
_PLACEHOLDER_LENGTH = 40
_LAST_LATIN = "\u024f"


def _in_word(character: str) -> bool:
    return not character.isspace() and character <= _LAST_LATIN


class HoldBack:
    """``enforce`` turns a final piece of text, with its findings, into what may be shown."""

    def __init__(
        self,
        scanner: Scanner,
        rules: Sequence[GuardrailRule],
        enforce: Callable[[str, list[Finding]], str],
    ) -> None:
        self._scanner = scanner
        self._rules = rules
        self._enforce = enforce
        reaches = [detector.reach for rule in rules for detector in rule.detectors]
        self._reach = (
            None if None in reaches else max([_PLACEHOLDER_LENGTH, *filter(None, reaches)])
        )
        self._before = ""
        self._held: list[str] = []
        self._length = 0
        self._emitted = 0
        self._next_scan = (self._reach or 0) + _MIN_STEP

    def feed(self, delta: str) -> str:
        self._held.append(delta)
        self._length += len(delta)
        if self._reach is None or self._length < self._next_scan:
            return ""
        return self._emit(self._reach)

    def finish(self) -> str:
        return self._emit(0)

    def _emit(self, reach: int) -> str:
        offset = len(self._before)
        text = self._before + "".join(self._held)
        found = self._scanner.scan_all(text, self._rules)
        cut = max(_safe_cut(text, found, len(text) - reach), offset)
        inside = [
            finding._replace(start=max(finding.start - offset, 0), end=finding.end - offset)
            for finding in self._scanner.without_exempt(text, found)
            if offset < finding.end <= cut
        ]
        # A label such as "password:" may already be out when its value arrives.
        self._before = text[max(cut - reach, 0) : cut]
        self._held = [text[cut:]]
        self._length = len(text) - cut
        self._emitted += cut - offset
        # Each scan reads both margins again, so steps grow as the answer gets ahead of its reader.
        step = max(_MIN_STEP, min(self._emitted // 16, _MAX_STEP))
        # Scans thin out while much is held, so a long key is not read once for each delta.
        self._next_scan = self._length + max(step, self._length // 2)
        return self._enforce(text[offset:cut], inside)


def _safe_cut(text: str, found: list[Finding], cut: int) -> int:
    """The last position up to ``cut`` that is inside neither a word nor a finding."""
    for span in reversed(merged(found)):
        cut = _word_start(text, cut)
        if span.end <= cut:
            return cut
        cut = min(cut, span.start)
    return _word_start(text, cut)


def _word_start(text: str, cut: int) -> int:
    while 0 < cut < len(text) and _in_word(text[cut - 1]) and _in_word(text[cut]):
        cut -= 1
    return cut
