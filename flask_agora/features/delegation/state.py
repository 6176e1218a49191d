"""What delegation keeps in runs, threads and calls."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import TypedDict

from flask_agora.messages import Json
from flask_agora.values.state import CallState, RunInput, RunState, ThreadState, stored_as


class Spawned(TypedDict):
    agent: str
    thread: str
    runs: list[str]


class ChildInput(RunInput):
    parent: Json
    """The fields of ``SUBAGENT_STARTED`` that name the call and the run that started it."""


class ChildState(RunState):
    acted: str = ""
    """The actions of a child that ended with no answer."""


class Children(ThreadState):
    started: Sequence[int] | None = stored_as("children", None)
    """On the user's thread: the last turn that started children, and how many it started."""
    spawned: Mapping[str, Spawned] = MappingProxyType({})
    """The spawned agents, by label."""


class Awaited(CallState):
    groups: Mapping[str, list[str]] | None = None
    """The ids of the runs, by label."""
    for_any: bool = False
