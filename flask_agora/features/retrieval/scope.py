"""Which passages a search may see."""

import hashlib
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from pydantic_core import from_json

from flask_agora.messages import encode
from flask_agora.values.actors import ALL_TENANTS, Actor, AllTenants, scope_text
from flask_agora.values.errors import ConfigurationError

SHARED = "\x1fall"
"""The ``tenant`` of a document for everybody. Real tenants are printable, so none collides."""

Filter = Mapping[str, Any]


class SearchScope(NamedTuple):
    tenants: tuple[str, ...]
    tags: list[list[str]]
    """A document needs at least one tag from each list."""


def stored_tenant(tenant: object) -> str:
    if tenant is ALL_TENANTS:
        return SHARED
    return "" if tenant in (None, "") else scope_text(tenant, "A tenant")


def public_tenant(stored: str) -> str | AllTenants | None:
    return ALL_TENANTS if stored == SHARED else stored or None


def digest(*parts: str) -> str:
    """32 hex digits that stand for these strings."""
    return hashlib.blake2b(ascii(parts).encode(), digest_size=16).hexdigest()


def tenants_of(actor: Actor) -> tuple[str, ...]:
    """A signed-out browser has no tenant either, but it is not one of the app's users."""
    return (SHARED,) if actor.anonymous else (actor.tenant or "", SHARED)


def combine(filters: Iterable[Filter], keys: Collection[str]) -> dict[str, list[str]]:
    """For each key, the values that every filter allows."""
    allowed: dict[str, list[str]] = {}
    for narrowing in filters:
        if not isinstance(narrowing, Mapping):
            raise TypeError(f"A filter is a dict, and {{}} for no narrowing; got {narrowing!r}.")
        for key, wanted in narrowing.items():
            if key != "document_id" and key not in keys:
                raise ConfigurationError(
                    f"Unknown filter key {key!r}. Known: {', '.join(['document_id', *keys])}. "
                    "Declare metadata keys in AGORA_RETRIEVAL['filter_keys']."
                )
            values = _values(wanted)
            allowed[key] = sorted(values.intersection(allowed.get(key, values)))
    return allowed


def rules_out(allowed: Mapping[str, list[str]], fields: Mapping[str, Any]) -> bool:
    """Whether a field has none of its allowed values. A missing field rules nothing out."""
    return any(_values(fields[key]).isdisjoint(allowed[key]) for key in allowed if key in fields)


def scope_of(actor: Actor, allowed: Mapping[str, list[str]]) -> SearchScope:
    tags = [[digest(key, value) for value in values] for key, values in allowed.items()]
    return SearchScope(tenants_of(actor), tags)


def tags_of(document_id: str, metadata: Mapping[str, Any]) -> list[str]:
    """A tag for each value that a filter could ask for."""
    fields = {**metadata, "document_id": document_id}
    return sorted({digest(key, value) for key in fields for value in _values(fields[key])})


def _values(value: Any) -> set[str]:
    """Values compare as text. `None` is none, so an actor's missing attribute matches nothing."""
    plain = from_json(encode(value))  # As metadata is stored, so that an enum or a date agrees.
    return {
        str(item) for item in (plain if isinstance(plain, list) else [plain]) if item is not None
    }
