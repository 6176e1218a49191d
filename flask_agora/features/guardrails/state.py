"""What guardrails keep in a run."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType

from flask_agora.values.state import RunInput, RunState


class Redactions(RunInput):
    redactions: Sequence[str] = ()
    """The ids of the vault's rows for the run's message. They join the thread when it starts."""


class Verdicts(RunState):
    """Verdicts on the model's calls, by call id. The gate will see only the placeholders."""

    blocked_calls: Mapping[str, str] = MappingProxyType({})
    flagged_calls: Sequence[str] = ()
