"""Typed views of the JSON that threads, runs and calls carry.

Whoever writes a key declares it, as an annotated attribute of a subclass::

    class Progress(RunState):
        nudges: int = 0

    Progress(run).nudges += 1

Assign a new value to change a list or a dict, since a default is shared.
"""

import inspect
from typing import Any, ClassVar, Protocol

from flask_agora.messages import Json
from flask_agora.values.records import Call, Run, Thread

UNSET: Any = object()
"""The default of a key for which ``None`` is a value."""
_REQUIRED = object()


class _Key:
    def __init__(self, name: str, default: object) -> None:
        self.name, self._default = name, default

    def __get__(self, state: "_State", owner: type) -> Any:
        if self._default is _REQUIRED:
            return state.json[self.name]
        return state.json.get(self.name, self._default)

    def __set__(self, state: "_State", value: object) -> None:
        if value is self._default:
            state.json.pop(self.name, None)
        else:
            state.json[self.name] = value


def stored_as(name: str, default: object) -> Any:
    """Declare an attribute whose key has another name."""
    return _Key(name, default)


class _State:
    json: Json
    _owners: ClassVar[dict[str, type]]

    def __init_subclass__(cls) -> None:
        if _State in cls.__bases__:
            cls._owners = {}
            return
        for attribute in inspect.get_annotations(cls):
            given = vars(cls).get(attribute, _REQUIRED)
            key = given if isinstance(given, _Key) else _Key(attribute, given)
            if (owner := cls._owners.setdefault(key.name, cls)) is not cls:
                raise TypeError(f"The key {key.name!r} belongs to {owner.__qualname__} already.")
            setattr(cls, attribute, key)

    def stored(self) -> Json:
        """This view's own keys, to copy into another record."""
        return {k: v for k, v in self.json.items() if self._owners.get(k) is type(self)}


class _HasInput(Protocol):
    input: Json


class RunInput(_State):
    """What was sent with a run. It is set on a `Submission`, and read from the run."""

    def __init__(self, subject: _HasInput) -> None:
        self.json = subject.input


class RunState(_State):
    def __init__(self, run: Run) -> None:
        self.json = run.state


class ThreadState(_State):
    def __init__(self, thread: Thread) -> None:
        self.json = thread.state


class CallState(_State):
    def __init__(self, call: Call) -> None:
        self.json = call.state
