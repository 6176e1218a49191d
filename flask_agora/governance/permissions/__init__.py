"""Allow, ask and deny rules, and the modes in which they are applied."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from flask_agora.governance.permissions.rules import PermissionRule
from flask_agora.governance.permissions.targets import Target, target_of
from flask_agora.host.tools import MatchedArgument

__all__ = ["MODES", "PermissionRule", "Permissions", "Ruling"]

MODES = ("default", "strict", "acceptEdits", "dontAsk", "bypassPermissions")


class Ruling(NamedTuple):
    effect: Literal["deny", "ask", "allow", "none"]
    """``allow`` replaces the requester's confirmation. ``none`` leaves the call as it is."""
    why: str = ""
    """For ``allow``, the value to record as the approval's ``via``."""


@dataclass(frozen=True, slots=True)
class Permissions:
    mode: str = "default"
    allow: tuple[PermissionRule, ...] = ()
    ask: tuple[PermissionRule, ...] = ()
    deny: tuple[PermissionRule, ...] = ()

    def __iter__(self) -> Iterator[PermissionRule]:
        return iter(self.allow + self.ask + self.deny)

    def hides(self, tool: str, subject: MatchedArgument | None) -> bool:
        """Whether every call of this tool would be denied, so that it is not worth offering."""
        if any(rule.pattern is None for rule in _naming(self.deny, tool, subject)):
            return True
        return self.mode == "strict" and not _naming(self.allow + self.ask, tool, subject)

    def judge(
        self,
        tool: str,
        subject: MatchedArgument | None,
        arguments: Mapping[str, Any],
        *,
        acts: bool,
    ) -> Ruling:
        allow, ask, deny = (_naming(r, tool, subject) for r in (self.allow, self.ask, self.deny))
        has_patterns = any(rule.pattern for rule in allow + ask + deny)
        target = target_of(subject, arguments) if subject and has_patterns else Target()
        if ruling := self._forbidden(target, deny, permitting=allow + ask):
            return ruling
        edits = acts and subject is not None and subject.kind == "path"
        if self.mode == "bypassPermissions" or (self.mode == "acceptEdits" and edits):
            return Ruling("allow", "mode")
        for rule in ask:
            if rule.pattern is None or target.touches(rule.pattern) is not False:
                effect: Any = "deny" if self.mode == "dontAsk" else "ask"
                return Ruling(effect, f"The rule {rule} asks for approval.")
        # Naming a host's own action in a strict list must not also switch its confirmation off.
        if subject and _covered(target, allow):
            return Ruling("allow", "rule")
        return Ruling("none")

    def _forbidden(
        self, target: Target, deny: list[PermissionRule], permitting: list[PermissionRule]
    ) -> Ruling | None:
        doubt = None
        for rule in deny:
            touched = rule.pattern is None or target.touches(rule.pattern)
            if touched:
                return Ruling("deny", f"The rule {rule} forbids it.")
            if touched is None:
                doubt = doubt or f"It is not clear that it keeps to the deny rule {rule}."
        if self.mode == "strict" and not _covered(target, permitting):
            return Ruling("deny", "No rule allows all of it.")
        if doubt:
            return Ruling("ask" if self.mode in ("default", "acceptEdits") else "deny", doubt)
        return None


def _naming(
    rules: tuple[PermissionRule, ...], tool: str, subject: MatchedArgument | None
) -> list[PermissionRule]:
    return [rule for rule in rules if rule.applies_to(tool, subject)]


def _covered(target: Target, rules: list[PermissionRule]) -> bool:
    patterns = [rule.pattern for rule in rules if rule.pattern]
    return len(patterns) < len(rules) or target.within(patterns)
