"""Generates the types of a tool's parameters, each with an input that fits it."""

import dataclasses
import enum
import inspect
import itertools
from collections.abc import Iterable
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Annotated, Any, Literal, NamedTuple, NotRequired

import pydantic
from pydantic import (
    AfterValidator,
    AliasChoices,
    AliasPath,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretBytes,
    SecretStr,
    computed_field,
    create_model,
    model_validator,
)
from pydantic.alias_generators import to_camel
from typing_extensions import TypedDict

_numbers = itertools.count(1)


def draw():
    return f"drawn-{next(_numbers)}"


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Login(BaseModel):
    user: str = Field(alias="userName")
    password: SecretStr
    retries: int = 3
    nonce: str = Field(default_factory=draw)


class Computed(BaseModel):
    @computed_field
    @property
    def summary(self) -> str:
        """Changes with each drawn value."""
        return " ".join(value for _, value in self if str(value).startswith("drawn-"))


class Unwrapping(BaseModel):
    @model_validator(mode="before")
    @classmethod
    def take_apart(cls, given):
        return {key: given.pop(key) for key in list(given)} if isinstance(given, dict) else given


def _grow(items):
    items.append(0)
    return items


class Example(NamedTuple):
    type: Any
    given: Any


HASHABLE = [
    Example(int, 4),
    Example(int, "5"),
    Example(float, 2),
    Example(bool, True),
    Example(str, "text"),
    Example(Decimal, "12.50"),
    Example(Decimal, 3),
    Example(date, "2030-01-02"),
    Example(datetime, "2030-01-02T03:04:05+02:00"),
    Example(timedelta, 90),
    Example(bytes, "bytes"),
    Example(Colour, "red"),
    Example(Literal["red", "blue"], "red"),
    Example(int | str, "6"),
    Example(date | str, "2030-01-02"),
    Example(SecretStr, "hunter2"),
    Example(SecretStr, "swordfish"),
    Example(SecretBytes, "hunter3"),
    Example(Annotated[int, AfterValidator(lambda dollars: dollars * 100)], 7),
    Example(Annotated[str, AfterValidator(lambda text: f"re: {text}")], "subject"),
    Example(Annotated[str, AfterValidator(str.upper)], "loud"),
]
SIMPLE = [
    *HASHABLE,
    Example(Any, {"a": [1, None, 2.5], "b": True}),
    Example(dict, {"flag": True, "count": 1}),
    Example(dict[int, Decimal], {"1": "1.10", "2": 2}),
    Example(Annotated[list[int], BeforeValidator(_grow)], [1, 2]),
    Example(pydantic.Json[list[int]], "[1, 2]"),
]
DEFAULTS = [
    (str, {"default": None}),
    (int, {"default": 9}),
    (float, {"default": 1}),
    (Decimal | None, {"default": None}),
    (SecretStr, {"default": SecretStr("built-in")}),
    (list[int], {"default_factory": list}),
    (str, {"default_factory": draw}),
    (str, {"default_factory": draw}),
    (list[str], {"default_factory": lambda: [draw(), "fixed"]}),
    (Login, {"default_factory": lambda: Login(userName="robot", password="built-in")}),
    (Login, {"default": Login(userName="robot", password="built-in", nonce="fixed")}),
]


def some_signature(chance):
    """A signature, and the arguments of a call to it."""
    parameters, given = [], {}
    for name in chance.sample(["order", "json", "model_config", "to"], chance.randint(1, 3)):
        default = inspect.Parameter.empty
        if parameters and chance.random() < 0.4:
            annotation, options = chance.choice(DEFAULTS)
            default = options.get("default", Field(**options))
        else:
            annotation, given[name] = some_example(chance, depth=chance.randint(1, 3))
        kind = inspect.Parameter.KEYWORD_ONLY
        parameters.append(inspect.Parameter(name, kind, default=default, annotation=annotation))
    return inspect.Signature(parameters), given


def some_example(chance, depth):
    if depth == 0:
        return chance.choice(SIMPLE)
    make = chance.choice([_model, _model, _model, _dataclass, _typed_dict, _container, _container])
    return make(chance, depth - 1)


def _container(chance, depth):
    (one, first), (other, second) = some_example(chance, depth), some_example(chance, depth)
    member, item = chance.choice(HASHABLE)
    return chance.choice(
        [
            Example(list[one], [first, first]),
            Example(tuple[one, other], [first, second]),
            Example(dict[str, one], {"k": first, "l": first}),
            Example(Iterable[one], [first, first]),
            Example(one | None, first),
            Example(pydantic.RootModel[list[one]], [first]),
            Example(set[member], [item]),
            Example(frozenset[str], ["x", "y", "z"]),
        ]
    )


def _some_alias(chance, name, value):
    """The options of a field, and the input that gives it this value."""
    return chance.choice(
        [
            *[({}, {name: value})] * 4,
            ({"alias": f"{name}-a"}, {f"{name}-a": value}),
            ({"validation_alias": f"{name}-v"}, {f"{name}-v": value}),
            ({"serialization_alias": f"{name}-s"}, {name: value}),
            ({"validation_alias": AliasChoices(f"{name}-1", f"{name}-2")}, {f"{name}-2": value}),
            ({"validation_alias": AliasPath(f"{name}-p", "in")}, {f"{name}-p": {"in": value}}),
        ]
    )


def _some_fields(chance, depth, aliases=True):
    """Each field's type and options by its name, with those that have defaults last."""
    fields, given = {}, {}
    for name in ["first_one", "second_one"][: chance.randint(1, 2)]:
        annotation, value = some_example(chance, chance.randint(0, depth))
        alias, entry = _some_alias(chance, name, value) if aliases else ({}, {name: value})
        fields[name] = annotation, alias | ({"exclude": True} if chance.random() < 0.1 else {})
        given |= entry
    for name in ["third_one", "fourth_one"][: chance.randint(0, 2)]:
        annotation, default = chance.choice(DEFAULTS)
        fields[name] = annotation, default | (_some_alias(chance, name, 0)[0] if aliases else {})
    return fields, given


def _model(chance, depth):
    config = ConfigDict(
        extra=chance.choice(["ignore", "allow", "forbid"]), frozen=chance.random() < 0.2
    )
    is_camel = chance.random() < 0.2
    fields, given = _some_fields(chance, depth, aliases=not is_camel)
    if is_camel:
        config |= {"alias_generator": to_camel, "validate_by_name": True}
        given = {chance.choice([name, to_camel(name)]): value for name, value in given.items()}
    if config["extra"] == "allow":
        given["unlisted"] = "more"
    model = create_model(
        f"Model{next(_numbers)}",
        __base__=chance.choice([BaseModel, BaseModel, Computed, Unwrapping]),
        __cls_kwargs__=config,
        **{name: (annotation, Field(**options)) for name, (annotation, options) in fields.items()},
    )
    return Example(model, given)


def _dataclass(chance, depth):
    fields, given = _some_fields(chance, depth)
    members = [(name, kind, Field(**options)) for name, (kind, options) in fields.items()]
    made = dataclasses.make_dataclass(f"Data{next(_numbers)}", members)
    return Example(chance.choice([made, made, None]) or pydantic.dataclasses.dataclass(made), given)


def _typed_dict(chance, depth):
    fields, given = _some_fields(chance, depth)
    members = {name: Annotated[kind, Field(**options)] for name, (kind, options) in fields.items()}
    return Example(TypedDict(f"Dict{next(_numbers)}", members | {"rare": NotRequired[int]}), given)
