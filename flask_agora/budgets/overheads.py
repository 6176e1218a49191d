"""Remembers the tokens of system prompts and tools, to size a hold before a prompt is built."""

import threading
from collections import OrderedDict

from flask_agora.values.records import Run

_REMEMBERED = 20_000

_Key = tuple[str, str | None, str, str | None]


class Overheads:
    """Instructions and tools differ by actor, so only an actor's own figure may refuse a send."""

    def __init__(self) -> None:
        self._tokens: OrderedDict[_Key, int] = OrderedDict()
        self._lock = threading.Lock()

    def of_actor(self, run: Run) -> int:
        """The overhead of this actor's last call to this agent, or 0."""
        return self._tokens.get(_key(run, run.owner), 0)

    def of_tenant(self, run: Run) -> int:
        """The overhead of the tenant's last call, or 0. It is only a guess for this actor."""
        return self._tokens.get(_key(run, None), 0)

    def remember(self, run: Run, tokens: int) -> None:
        """Call it once the budget has admitted the call: a refused send cannot correct a figure."""
        with self._lock:
            for key in (_key(run, run.owner), _key(run, None)):
                self._tokens[key] = tokens
                self._tokens.move_to_end(key)
            while len(self._tokens) > _REMEMBERED:
                self._tokens.popitem(last=False)


def _key(run: Run, owner: str | None) -> _Key:
    return run.tenant, owner, run.agent, run.persona
