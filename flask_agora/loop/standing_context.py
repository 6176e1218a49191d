"""Context that stays valid until it changes, such as the list of memories or of files."""

import hashlib

from flask_agora.messages import Part, context_part
from flask_agora.runs.active import ActiveRun


def last_given(run: ActiveRun, key: str) -> Part | None:
    parts = (part for message in reversed(run.messages) for part in message.parts)
    return next((part for part in parts if part.get("key") == key), None)


def if_changed(last: Part | None, key: str, text: str) -> Part | None:
    # Compare by hash, since the stored text may have been redacted.
    version = hashlib.sha256(text.encode()).hexdigest()[:16]
    if last and last["version"] == version:
        return None
    return context_part(text) | {"key": key, "version": version}
