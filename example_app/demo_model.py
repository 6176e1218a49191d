"""Stands in for a model when there is no API key.

It only matches keywords (see `demo_script`), but the tools, approvals, budgets and streams that it
drives are the real ones.
"""

import json
import re
import time
from collections.abc import Iterator
from typing import ClassVar

from example_app.demo_script import Turn, respond
from flask_agora.messages import Message, estimate_tokens, text_part, text_tokens
from flask_agora.providers import CallDelta, CallStart, Chunk, ModelRequest, Reply, TextDelta, Usage

SECONDS_PER_WORD = 0.015


class DemoModel:
    model = "offline-demo"
    PRICES: ClassVar = {"input": 3, "output": 15}
    """Made up, so that the console has costs to show. Nothing is charged."""

    def stream(self, request: ModelRequest) -> Iterator[Chunk]:
        said = respond(Turn(request))
        if isinstance(said, str):
            for word in re.findall(r"\S+\s*", said):
                time.sleep(SECONDS_PER_WORD)
                yield TextDelta(word)
            message = Message("assistant", [text_part(said)])
        else:
            yield CallStart(said["id"], said["name"])
            yield CallDelta(said["id"], json.dumps(said["arguments"]))
            message = Message("assistant", [said])
        read = text_tokens(request.system) + estimate_tokens(request.messages)
        usage = Usage(read, estimate_tokens([message]))
        yield Reply(message.parts, "calls" if message.calls else "end", usage)
