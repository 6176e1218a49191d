"""Applies an edit of a card's arguments to the raw arguments that the model gave.

The shown form cannot be validated again: it has defaults filled in, secrets masked and validators
applied. So an edit changes only what differs, and the rest stays as the model gave it.
"""

import dataclasses
import re
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

from pydantic import AliasChoices
from pydantic.fields import FieldInfo

_DECIMAL = re.compile(r"-?\d+\.\d+")
_MASK = "*" * 10
"""How pydantic shows a secret."""


def amend(given: Any, value: Any, before: Any, after: Any) -> Any:
    """Edit the raw ``given`` (validated: ``value``; shown: ``before``) to show as ``after``."""
    if _same(before, after):
        return given
    if isinstance(before, dict) and isinstance(after, dict) and isinstance(given, dict | None):
        return _amend_object(dict(given or {}), value, before, after)
    if all(isinstance(each, list) for each in (given, before, after)):
        in_step = isinstance(value, list | tuple) and len(given) == len(value) == len(before)
        return _amend_list(given, value, before, after) if in_step else after
    return after


def _same(one: Any, other: Any) -> bool:
    """Python has ``1 == True``, and JSON does not."""
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)


def _amend_object(given: dict[str, Any], value: Any, before: Any, after: Any) -> Any:
    members = {shown: (names, inner) for shown, names, inner in _members_of(value)}
    for key in [*after, *(before.keys() - after.keys())]:
        names, inner = members.get(key, ([key], None))
        name = next((name for name in names if name in given), names[0])
        if key not in after:
            given.pop(name, None)
        elif key not in before:
            given[name] = after[key]
        elif not _same(before[key], after[key]):
            # The model never gave this default, so start from its whole shown value.
            given[name] = amend(given.get(name, before[key]), inner, before[key], after[key])
    return given


def _amend_list(given: list[Any], values: Any, before: list[Any], after: list[Any]) -> list[Any]:
    if len(before) == len(after):
        # Unless items have only moved, each is an edit of the one in its place.
        moved = any(new != old and new in before for old, new in zip(before, after, strict=True))
        if not moved:
            return list(map(amend, given, values, before, after))
    unused: dict[str, list[Any]] = {}
    for shown, item in zip(before, given, strict=True):
        unused.setdefault(repr(shown), []).append(item)
    return [kept.pop(0) if (kept := unused.get(repr(new))) else new for new in after]


def ignored(before: Any, typed: Any, shown: Any) -> bool:
    """Whether an edit to ``typed`` had no effect: the value still shows as ``before``."""
    if all(isinstance(each, dict) for each in (before, typed, shown)):
        keys = before.keys() & typed.keys() & shown.keys()
        return any(ignored(before[key], typed[key], shown[key]) for key in keys)
    lists = [each for each in (before, typed, shown) if isinstance(each, list)]
    if len(lists) == 3 and len(before) == len(typed) == len(shown):
        reordered = sorted(map(repr, before)) == sorted(map(repr, typed))
        return not reordered and any(map(ignored, before, typed, shown))
    one, other = (plain(str(each).strip().casefold()) for each in (typed, before))
    return bool(shown == before != _MASK and one != other)


def drifts(before: Any, typed: Any, shown: Any) -> bool:
    """Whether a value changed although the editor left it alone, or left it out."""
    if typed == before:
        return bool(shown != before)
    if all(isinstance(each, dict) for each in (before, typed, shown)):
        keys = before.keys() & shown.keys()
        return any(drifts(before[key], typed.get(key, before[key]), shown[key]) for key in keys)
    if all(isinstance(each, list) for each in (before, typed, shown)):
        return any(
            new != now if new in before else drifts(old, new, now)
            for old, new, now in zip_longest(before, typed, shown)
        )
    return False


def keep_drawn(edited: Any, typed: Any, before: Any, again: Any) -> Any:
    """Restore generated defaults, such as new ids, in ``edited``, unless they were typed.

    ``before`` and ``again`` are two validations of the unedited arguments.
    """
    dumps = edited, typed, before, again
    if before == again:
        return edited
    if all(isinstance(each, dict) for each in dumps):
        return {key: keep_drawn(*(each.get(key) for each in dumps)) for key in edited}
    if all(isinstance(each, list) and len(each) == len(edited) for each in dumps):
        return list(map(keep_drawn, *dumps))
    return before if typed == before else edited


def has_mask(given: Any) -> bool:
    """Whether a secret's mask has taken the place of the secret."""
    if isinstance(given, dict | list):
        return any(map(has_mask, given.values() if isinstance(given, dict) else given))
    return bool(given == _MASK)


def plain(value: Any) -> Any:
    """Normalize a value for comparison: ``"40.00"`` becomes ``"40"``."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    is_decimal = isinstance(value, str) and _DECIMAL.fullmatch(value)
    return value.rstrip("0").rstrip(".") if is_decimal else value


def _members_of(value: Any) -> Iterator[tuple[str, list[str], Any]]:
    """Each member's key as it is shown, the keys under which it may be given, and its value."""
    if isinstance(value, dict):
        yield from ((key, [key], item) for key, item in value.items() if isinstance(key, str))
    elif fields := getattr(type(value), "__pydantic_fields__", None):
        for name, field in fields.items():
            shown = field.serialization_alias or name
            yield shown, _input_names(name, field), getattr(value, name, None)
    elif dataclasses.is_dataclass(value):
        yield from ((f.name, [f.name], getattr(value, f.name)) for f in dataclasses.fields(value))


def _input_names(name: str, field: FieldInfo) -> list[str]:
    alias = field.validation_alias
    choices = alias.choices if isinstance(alias, AliasChoices) else [alias]
    return [*(choice for choice in choices if isinstance(choice, str)), name]
