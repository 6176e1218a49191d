"""The sinks that come with the package. Each writes an event in one piece."""

import json
import os
import sys
from pathlib import Path

from flask_agora.messages import Json, encode


def to_console(event: Json) -> None:
    """Values are JSON, so that no text can start a line or steer the terminal."""
    pairs = (
        f"{key}={json.dumps(value, default=str)}"
        for key, value in event.items()
        if key not in ("at", "event", "traceId") and value is not None
    )
    sys.stderr.write(f"{event['at']} {event['event']} {' '.join(pairs)}\n")


def to_file(path: Path, event: Json) -> None:
    """Opened for each line, so that processes can share the file and logrotate can move it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "ab", 0) as file:
        file.write(encode(event) + b"\n")
