"""For the OpenAPI document: the answers of a route that its view's return annotation can't show."""

from typing import Any, NamedTuple

from typing_extensions import TypedDict

from flask_agora.routing import sse


class RefusalView(TypedDict):
    code: str
    message: str


class Answer(NamedTuple):
    description: str
    shape: Any = None
    media_types: tuple[str, ...] = ("application/json",)


def created(shape: Any) -> Answer:
    return Answer("Created.", shape)


def refused(description: str) -> Answer:
    return Answer(description, RefusalView)


def no_body(description: str) -> Answer:
    return Answer(description, media_types=())


EVENTS = Answer("AG-UI 1.0 events, one to each `data:`.", media_types=(sse.CONTENT_TYPE,))
FILE = Answer("The file.", media_types=("*/*",))
