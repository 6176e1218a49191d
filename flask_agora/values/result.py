"""What `Agora.ask`, `approve` and `reject` return."""

from dataclasses import dataclass
from typing import Any

from pydantic.alias_generators import to_camel

from flask_agora.values.shapes import ResultView, RunStopReason


class View(dict[str, Any]):
    """What the HTTP API would send. ``view["runId"]`` is also ``view.run_id``."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[to_camel(name)]
        except KeyError:
            raise AttributeError(name) from None


@dataclass(frozen=True, slots=True)
class Result:
    """A run that has ended or is waiting."""

    text: str
    status: str
    thread_id: str
    run_id: str
    approvals: list[View]
    questions: list[View]
    usage: View
    output: Any = None
    code: str | None = None
    """With ``message``, why it failed."""
    message: str | None = None
    stop_reason: RunStopReason | None = None
    """Why the turn ended. A completed run has a whole answer only if this is ``end``."""

    @classmethod
    def of(cls, view: ResultView) -> "Result":
        return cls(
            view["text"],
            view["status"],
            view["threadId"],
            view["runId"],
            [View(approval) for approval in view["approvals"]],
            [View(question) for question in view["questions"]],
            View(view["usage"]),
            view.get("output"),
            view.get("code"),
            view.get("message"),
            view["stopReason"],
        )
