"""What guardrails keep in a run."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType

from flask_agora.values.state import RunInput, RunState


class Redactions(RunInput):
    redactions: Sequence[str] = ()
    """The ids of the vault's rows for its message, which join the thread when the run starts."""


class Verdicts(RunState):
    """On the model's calls, by their ids. The gate will see only the placeholders."""

    blocked_calls: Mapping[str, str] = MappingProxyType({})
    flagged_calls: Sequence[str] = ()
