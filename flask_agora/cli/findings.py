"""What ``flask agora check`` reports."""

from typing import Literal, NamedTuple


class CheckResult(NamedTuple):
    level: Literal["ok", "warn", "fail"]
    text: str
    fix: str = ""


def ok(text: str) -> CheckResult:
    return CheckResult("ok", text)


def warn(text: str, fix: str) -> CheckResult:
    """A finding that the app works, but worse than it could."""
    return CheckResult("warn", text, fix)


def fail(text: str, fix: str = "") -> CheckResult:
    """A finding that turns or actions will fail or stall."""
    return CheckResult("fail", text, fix)
