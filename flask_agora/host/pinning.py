"""Makes validated arguments come out the same each time, in every process.

Each function walks a value beside two dumps of it: ``named`` has its fields' names, and ``shown``
has their aliases, in the same order.
"""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel, PydanticUserError, RootModel, TypeAdapter, ValidationError


def listed(value: Any) -> Any:
    """Turn the lazy value of an ``Iterable`` into a list, which showing it does not use up."""
    if isinstance(value, Iterator | list):
        return [listed(item) for item in value]
    if type(value) is tuple:
        return tuple(map(listed, value))
    if isinstance(value, dict):
        value.update({key: listed(item) for key, item in value.items()})
    elif isinstance(value, BaseModel):
        listed(vars(value))
    elif dataclasses.is_dataclass(value):
        for field in dataclasses.fields(value):
            object.__setattr__(value, field.name, listed(getattr(value, field.name, None)))
    return value


def sort_sets(value: Any, named: Any, shown: Any) -> None:
    """Order the lists that stand for sets, which each process would order in its own way."""
    value = value.root if isinstance(value, RootModel) else value
    if isinstance(value, set | frozenset) and isinstance(shown, list):
        shown.sort(key=repr)
    for _, item, named_item, key in _members(value, named, shown):
        sort_sets(item, named_item, shown[key])


def pin(value: Any, named: Any, shown: Any, wanted: Any) -> Any:
    """The value, changed to show as ``wanted``: a default such as a new id differs each time."""
    if shown == wanted:
        return value
    if isinstance(value, RootModel):
        return _with(value, {"root": pin(value.root, named, shown, wanted)})
    members = list(_members(value, named, shown))
    if members and _keys(shown) == _keys(wanted):
        return _with(value, {n: pin(v, d, shown[k], wanted[k]) for n, v, d, k in members})
    # If this fails, the caller sees that the arguments still differ.
    with contextlib.suppress(ValidationError, PydanticUserError):
        return TypeAdapter(type(value)).validate_python(wanted)
    return value


def _keys(dump: Any) -> object:
    return dump.keys() if isinstance(dump, dict) else isinstance(dump, list) and len(dump)


def _members(value: Any, named: Any, shown: Any) -> Iterator[tuple[Any, Any, Any, Any]]:
    """Each member's name in the value, the member, its ``named`` dump and its key in ``shown``."""
    if isinstance(value, list | tuple) and isinstance(shown, list) and len(value) == len(shown):
        yield from ((index, item, named[index], index) for index, item in enumerate(value))
    elif isinstance(named, dict) and isinstance(shown, dict):
        held = _fields_of(value)
        names = {str(name): name for name in held}
        for (name, named_item), key in zip(named.items(), shown, strict=False):
            if name in names:
                yield names[name], held[names[name]], named_item, key


def _fields_of(value: Any) -> dict[Any, Any]:
    if isinstance(value, BaseModel):
        return vars(value)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return value if isinstance(value, dict) else {}


def _with(value: Any, members: dict[Any, Any]) -> Any:
    if isinstance(value, dict):
        return value | members
    if isinstance(value, list | tuple):
        return getattr(value, "_make", type(value))(members.values())
    for name, item in members.items():
        # Bypass pydantic, so that a default stays unset and a frozen model can be changed.
        object.__setattr__(value, name, item)
    return value
