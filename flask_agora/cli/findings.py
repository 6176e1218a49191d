"""What ``flask agora check`` reports."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    level: Literal["ok", "warn", "fail"]
    text: str
    fix: str = ""


def ok(text: str) -> Finding:
    return Finding("ok", text)


def warn(text: str, fix: str) -> Finding:
    """It works, but worse than it could."""
    return Finding("warn", text, fix)


def fail(text: str, fix: str = "") -> Finding:
    """Turns or actions will fail or stall."""
    return Finding("fail", text, fix)
