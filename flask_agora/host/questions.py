"""Typed questions for the user, written by the model or by the host."""

import datetime
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    HttpUrl,
    StringConstraints,
    TypeAdapter,
    ValidationError,
    create_model,
    model_validator,
)
from pydantic_core import SchemaError

from flask_agora.values.errors import ConfigurationError

MAX_QUESTIONS = 20
_ANSWER_CHARS = 10_000
_EMAIL = r"^[^@\s]+@[^@\s]+\.[^@\s]+$"
_PLAIN_TYPES = {"boolean": bool, "date": datetime.date, "url": HttpUrl}


class Question(BaseModel):
    """One field of a form."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, allow_inf_nan=False)

    id: Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_-]{0,63}$")]
    prompt: Annotated[str, Field(min_length=1, max_length=500)]
    description: Annotated[str, Field(max_length=1000)] = ""
    type: Literal["text", "textarea", "number", "boolean", "date", "email", "url", "select"] = (
        "text"
    )
    options: Annotated[list[str], Field(max_length=50, description="For a select.")] = []
    multiple: Annotated[bool, Field(description="A select takes several options.")] = False
    other: Annotated[bool, Field(description="A select also takes free text.")] = False
    required: bool = True
    default: Any = None
    min: Annotated[float | None, Field(description="For a number.")] = None
    max: float | None = None
    pattern: Annotated[str | None, Field(max_length=200, description="For text: a regex.")] = None

    @model_validator(mode="after")
    def _can_be_answered(self) -> Self:
        if (self.type == "select") != bool(self.options):
            raise ValueError("a select needs options, and only a select has them")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("min is above max")
        try:
            adapter: TypeAdapter[Any] = TypeAdapter(self.answer_type())
            if self.default is not None:
                adapter.validate_python(self.default)
        except SchemaError:
            raise ValueError("pattern is not a regex without look-around") from None
        except ValidationError:
            raise ValueError("default is not a valid answer") from None
        return self

    def answer_type(self) -> Any:
        if self.type in _PLAIN_TYPES:
            return _PLAIN_TYPES[self.type]
        if self.type == "number":
            return Annotated[float, Field(ge=self.min, le=self.max, allow_inf_nan=False)]
        # pydantic's regex engine runs in linear time, whatever pattern a model writes.
        pattern = _EMAIL if self.type == "email" else self.pattern and f"^(?:{self.pattern})$"
        one: Any = Annotated[
            str,
            StringConstraints(
                strip_whitespace=True, min_length=1, max_length=_ANSWER_CHARS, pattern=pattern
            ),
        ]
        if self.type == "select" and not self.other:
            one = Literal[tuple(self.options)]
        if self.type == "select" and self.multiple:
            return Annotated[list[one], Field(min_length=int(self.required), max_length=100)]
        return one


def check_ids(questions: Sequence[Question]) -> Sequence[Question]:
    if not 0 < len(questions) <= MAX_QUESTIONS:
        raise ValueError(f"a form has 1 to {MAX_QUESTIONS} questions")
    if len({question.id for question in questions}) < len(questions):
        raise ValueError("two questions have the same id")
    return questions


def answers_model(questions: Sequence[Question]) -> type[BaseModel]:
    fields: dict[str, Any] = {}
    for number, question in enumerate(questions):
        needed = question.required and question.default is None
        default: Any = ... if needed else question.default
        field = Field(default, alias=question.id, title=question.prompt)
        fields[f"q{number}"] = (question.answer_type(), field)
    return create_model("Answers", __config__=ConfigDict(extra="forbid"), **fields)


@dataclass(frozen=True)
class Intake:
    """Questions that an agent asks before its first model call in a thread, or in every turn."""

    questions: Sequence[Question]
    preamble: str = ""
    every_turn: bool = False

    def __post_init__(self) -> None:
        try:
            check_ids([Question.model_validate(question) for question in self.questions])
        except ValueError as error:
            raise ConfigurationError(f"This intake cannot be asked: {error}") from error
