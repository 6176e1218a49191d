"""A governed AI agent for an existing Flask app."""

from flask_agora import signals
from flask_agora.actors import ALL_TENANTS, Actor
from flask_agora.agents import Persona
from flask_agora.errors import (
    AgoraError,
    ConfigurationError,
    OutcomeUnknown,
    OutputRejected,
    Refusal,
    ToolError,
)
from flask_agora.extension import Agora
from flask_agora.features.retrieval.passages import Passage
from flask_agora.globals import current_actor, current_call, current_run
from flask_agora.questions import Intake, Question
from flask_agora.result import Result
from flask_agora.tools import NOBODY, Require

__all__ = [
    "ALL_TENANTS",
    "NOBODY",
    "Actor",
    "Agora",
    "AgoraError",
    "ConfigurationError",
    "Intake",
    "OutcomeUnknown",
    "OutputRejected",
    "Passage",
    "Persona",
    "Question",
    "Refusal",
    "Require",
    "Result",
    "ToolError",
    "current_actor",
    "current_call",
    "current_run",
    "signals",
]
