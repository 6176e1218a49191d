"""Rules: which detectors look at which text, and what a finding leads to."""

import hashlib
import logging
import re
import threading
import traceback
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import NamedTuple

from flask_agora.features.guardrails import credentials, injection, matching, personal
from flask_agora.features.guardrails.matching import Detector
from flask_agora.features.guardrails.settings import Guardrail, Stage
from flask_agora.values.actors import Actor

log = logging.getLogger(__name__)

FAILED = "unchecked"
"""The kind of finding recorded when a detector fails. It covers the whole text, and blocks."""
_SEVERITY = ["allow", "log", "approve", "redact", "block"]
_REMEMBERED = 50_000
"""The size of the scan cache, counting texts and findings together."""


@dataclass(frozen=True, eq=False, slots=True)
class GuardrailRule:
    name: str
    settings: Guardrail
    detectors: list[Detector]

    def covers(self, stage: Stage, tool: str | None) -> bool:
        if stage == "tool_result" and tool and names(self.settings.restore, tool):
            # Otherwise a tool that echoes its arguments would leak the value to the model.
            return True
        tools = self.settings.tools
        return stage in self.settings.on and (tools is None or tool is None or names(tools, tool))


class Finding(NamedTuple):
    start: int
    end: int
    kind: str
    rule: GuardrailRule

    @property
    def action(self) -> str:
        return "block" if self.kind == FAILED else self.rule.settings.action


def names(patterns: Iterable[str], tool: str) -> bool:
    return any(fnmatchcase(tool, pattern) for pattern in patterns)


def build_rule(settings: Guardrail) -> GuardrailRule:
    detectors = list(_detectors(settings))
    name = settings.name or "+".join(detector.kind for detector in detectors)
    return GuardrailRule(name, settings, detectors)


def _detectors(settings: Guardrail) -> Iterator[Detector]:
    kind = settings.name or "redacted"
    if settings.regex:
        yield matching.regex_detector(kind, settings.regex, settings.max_length)
    if settings.keywords:
        yield matching.keyword_detector(kind, settings.keywords)
    if settings.function:
        yield matching.function_detector(kind, settings.function, settings.max_length)
    for wanted in settings.detect:
        yield from (found for found in personal.DETECTORS if wanted in ("pii", found.kind))
        if wanted in ("pii", "phone"):
            yield personal.phone_detector(settings.regions)
        elif wanted == "secrets":
            yield credentials.DETECTOR
        elif wanted in ("injection", "tool_poisoning"):
            yield injection.injection_detector(wanted, settings.threshold)


def label(kind: str) -> str:
    """A kind as it is written in a placeholder."""
    return re.sub(r"[^A-Z0-9]+", "_", kind.upper()).strip("_")[:24] or "REDACTED"


class Scanner:
    """Finds what a set of rules objects to."""

    def __init__(self, rules: Sequence[GuardrailRule]) -> None:
        self.rules = rules
        labels = {label(detector.kind) for rule in rules for detector in rule.detectors}
        self.placeholder = re.compile(rf"\[({'|'.join(sorted(labels))})_[a-z]{{10}}\]")
        self.failures = 0
        """How often a detector has failed."""
        self._seen: OrderedDict[object, list[Finding]] = OrderedDict()
        self._size = 0
        self._lock = threading.Lock()

    def scan(
        self, text: str, rules: Sequence[GuardrailRule], actor: Actor | None = None
    ) -> list[Finding]:
        """Findings in order of position, less those that lie within an exemption.

        Every model call sends the history anew, so results are remembered, by digest. They are
        kept apart by actor, since a host's detector may look at who is asking.
        """
        if not (rules and text):
            return []
        key = (
            hashlib.sha256(text.encode(errors="replace")).digest(),
            tuple(rules),
            actor and (actor.tenant, actor.id),
        )
        with self._lock:
            if key in self._seen:
                self._seen.move_to_end(key)
                return self._seen[key]
        found = self.without_exempt(text, self.scan_all(text, rules))
        if any(finding.kind == FAILED for finding in found):
            self.failures += 1
        else:
            self._remember(key, found)
        return found

    def _remember(self, key: object, found: list[Finding]) -> None:
        with self._lock:
            if self._seen.setdefault(key, found) is found:
                self._size += 1 + len(found)
            while self._size > _REMEMBERED:
                self._size -= 1 + len(self._seen.popitem(last=False)[1])

    def scan_all(self, text: str, rules: Sequence[GuardrailRule]) -> list[Finding]:
        found = dict.fromkeys(finding for rule in rules for finding in _findings(rule, text))
        return sorted(found, key=lambda finding: (finding.start, -finding.end))

    def without_exempt(self, text: str, found: list[Finding]) -> list[Finding]:
        if not found:
            return found
        exempt = [(finding.start, finding.end) for finding in found if finding.action == "allow"]
        exempt += [match.span() for match in self.placeholder.finditer(text)]
        exempt.sort(reverse=True)
        kept, covered = [], 0
        for finding in found:
            while exempt and exempt[-1][0] <= finding.start:
                covered = max(covered, exempt.pop()[1])
            if finding.end > covered:
                kept.append(finding)
        return kept


def _findings(rule: GuardrailRule, text: str) -> list[Finding]:
    try:
        return [
            Finding(start, end, detector.kind, rule)
            for detector in rule.detectors
            for start, end in detector.find(text)
            if start < end
        ]
    except Exception as error:
        # Its message may quote the text, so only its type and place are logged.
        place = "".join(traceback.format_tb(error.__traceback__))
        log.error("The guardrail %r failed with %s.\n%s", rule.name, type(error).__name__, place)
        # An exemption that fails exempts nothing, and a rule that only logs is an observer.
        return (
            []
            if rule.settings.action in ("allow", "log")
            else [Finding(0, len(text), FAILED, rule)]
        )


def merged(found: Iterable[Finding]) -> list[Finding]:
    """Join findings that overlap. The result is restorable only if all its parts are."""
    spans: list[Finding] = []
    for finding in found:
        if not spans or finding.start >= spans[-1].end:
            spans.append(finding)
            continue
        last = spans[-1]
        stricter = max(last, finding, key=_strictness)
        spans[-1] = stricter._replace(start=last.start, end=max(last.end, finding.end))
    return spans


def _strictness(finding: Finding) -> tuple[int, bool]:
    return _SEVERITY.index(finding.action), not restorable(finding)


def restorable(finding: Finding) -> bool:
    settings = finding.rule.settings
    wanted = bool(settings.restore or settings.reveal)
    return wanted and finding.action == "redact" and finding.kind != "secret"
