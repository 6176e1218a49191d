"""Turns what a host's function returns into JSON. An object's ``repr`` is never the answer."""

import copy
import dataclasses
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Set
from datetime import date
from decimal import Decimal
from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel, TypeAdapter
from pydantic_core import PydanticSerializationError, to_json, to_jsonable_python
from werkzeug.wrappers import Response

from flask_agora.compat import unproxied
from flask_agora.host.exposing.records import exposed_fields
from flask_agora.messages import clean
from flask_agora.values.errors import HostMistake

_AS_IS = frozenset({int, float, bool, type(None), Decimal, date})
_ANY: TypeAdapter[Any] = TypeAdapter(Any)


class NotJson(HostMistake):
    def __init__(self, what: str, fix: str) -> None:
        super().__init__(f"It returned {what}, which has no JSON form. {fix}")


def json_of(value: Any) -> str:
    try:
        return to_json(_plain(value), inf_nan_mode="null").decode()
    except RecursionError:
        raise NotJson("a structure that contains itself", "Return plain data.") from None
    except PydanticSerializationError as error:
        raise NotJson(f"a {type(value).__name__}", f"Return plain data. {error}") from None


def is_text(value: object) -> bool:
    """A string, or a lazy one such as a translation, which has a string's methods."""
    return isinstance(value, str) or hasattr(value, "casefold")


def text_of(value: Any) -> str:
    """For people to read: a value's own text if it has one, else its JSON."""
    if isinstance(value, BaseModel | Response | bytes) or not _has_text(value):
        is_scalar = value is None or isinstance(value, int | float)
        return str(value) if is_scalar else json_of(value)
    return clean(str(value))


def response_in(value: Any) -> Response | None:
    """The response in a view's return value, also in a tuple such as ``jsonify(…), 404``."""
    match value:
        case Response():
            return value
        case (Response() as response, int(status), *_):
            response.status_code = status
            return response
        case (Response() as response, *_) if isinstance(value, tuple):
            return response
    return None


def _plain(value: Any) -> Any:
    kind = type(value)
    if kind in _AS_IS:
        return value
    if kind is str:
        return clean(value)
    if kind is dict:
        return {_plain_key(key): _plain(item) for key, item in value.items()}
    if kind is list:
        return [_plain(item) for item in value]
    return _converted(unproxied(value))


def _plain_key(key: Any) -> Any:
    plain = _plain(key)
    return tuple(plain) if isinstance(plain, list) else plain


def _converted(value: Any) -> Any:
    if _is_record(value):
        return _record(value)
    if (response := response_in(value)) is not None:
        return _body_of(response)
    if isinstance(value, sa.Row):
        return _plain(value._asdict())
    if isinstance(value, Mapping):
        return _plain(dict(value))
    if _is_structure(value):
        return _plain(_structure(value))
    if isinstance(value, Set):
        # Sort, so that a preview is the same in every process.
        return sorted(map(_plain, value), key=str)
    if isinstance(value, Iterable) and not (is_text(value) or isinstance(value, bytes | bytearray)):
        return [_plain(item) for item in value]
    try:
        return to_jsonable_python(clean(str(value)) if type(value) is str else value)
    except (PydanticSerializationError, UnicodeError):
        return _without_json_form(value)


def _without_json_form(value: Any) -> Any:
    if hasattr(value, "tolist"):  # NumPy's arrays and numbers.
        return _plain(value.tolist())
    if _has_text(value) and not isinstance(value, bytes | bytearray):
        return clean(str(value))
    raise NotJson(f"a {type(value).__name__}", "Return text, or a dict or a list of plain values.")


def _has_text(value: Any) -> bool:
    """Whether ``str`` gives real text, as for a lazy string, and not a ``repr`` or SQL."""
    if isinstance(value, sa.Executable | sa.ClauseElement):
        return False
    return any("__str__" in vars(kind) for kind in type(value).__mro__[:-1])


def _body_of(response: Response) -> Any:
    if response.is_json:
        return _plain(response.get_json())
    is_page = (response.mimetype or "").startswith("text/")
    if not is_page or response.direct_passthrough or response.location:
        raise NotJson("a Response that is a file or a redirect", "Return its data instead.")
    return clean(response.get_data(as_text=True))


def _is_record(value: Any) -> bool:
    return sa.inspect(type(value), raiseerr=False) is not None


def _is_structure(value: Any) -> bool:
    is_dataclass = dataclasses.is_dataclass(value) and not isinstance(value, type)
    return is_dataclass or isinstance(value, BaseModel)


def _record(value: Any) -> dict[str, Any]:
    """Only the exposed fields: some columns, such as a password hash, are not for the model."""
    if names := exposed_fields(type(value)):
        return {name: _plain(getattr(value, name)) for name in names}
    name = type(value).__name__
    raise NotJson(f"the ORM record {name}", "Return a dict of the columns that may be shown.")


def _structure(value: Any) -> Any:
    safe = _records_replaced(value)
    if safe is value:
        return to_jsonable_python(value, fallback=_converted)
    # No warnings: a field that is annotated with the record's class now holds a dict.
    return _ANY.dump_python(safe, mode="json", by_alias=True, fallback=_converted, warnings=False)


def _records_replaced(value: Any) -> Any:
    """pydantic would dump every column of a record that is also a dataclass.

    Returns a copy with a dict in place of each such record, or the value itself if it has none.
    """
    if _is_structure(value) and _is_record(value):
        return _record(value)
    if isinstance(value, Iterator):
        return [_records_replaced(item) for item in value]
    if isinstance(value, BaseModel):
        _refuse_computed_records(value)
    members = _members(value)
    changed = {
        key: new for key, old in members.items() if (new := _records_replaced(old)) is not old
    }
    if not changed:
        return value
    if isinstance(value, BaseModel):
        return value.model_copy(update=changed)
    if _is_structure(value):
        value = copy.copy(value)
        for name, item in changed.items():
            object.__setattr__(value, name, item)  # It may be frozen.
        return value
    return members | changed if isinstance(value, dict) else list((members | changed).values())


def _refuse_computed_records(model: BaseModel) -> None:
    """A computed field cannot be replaced in a copy."""
    for name in type(model).model_computed_fields:
        computed = getattr(model, name)
        computed = list(computed) if isinstance(computed, Iterator) else computed
        if _records_replaced(computed) is not computed:
            raise NotJson(f"an ORM record in the computed field {name}", "Make it a plain field.")


def _members(value: Any) -> dict[Any, Any]:
    if isinstance(value, BaseModel):
        fields = type(value).model_fields
        return {name: item for name, item in value if not (name in fields and fields[name].exclude)}
    if _is_structure(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, list | tuple | set | frozenset | deque):
        return dict(enumerate(value))
    return value if isinstance(value, dict) else {}
