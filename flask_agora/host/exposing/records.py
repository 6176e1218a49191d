"""Which fields of an ORM record a tool's result may show."""

from collections.abc import Sequence

from flask import current_app, has_app_context


class ExposedFields:
    def __init__(self) -> None:
        self._by_class: dict[type, Sequence[str]] = {}

    def __bool__(self) -> bool:
        return bool(self._by_class)

    def add(self, mapped: type, names: Sequence[str]) -> None:
        """A class that is exposed again, as for another role, keeps the fields in both lists."""
        self._by_class[mapped] = [n for n in self._by_class.get(mapped, names) if n in names]

    def of(self, mapped: type) -> Sequence[str]:
        """The fields of the nearest exposed class; none if there is no such class."""
        return next((self._by_class[c] for c in mapped.__mro__ if c in self._by_class), ())


def exposed_fields(mapped: type) -> Sequence[str]:
    """For the current app: another app in the process may expose other fields, or none."""
    installation = current_app.extensions.get("agora") if has_app_context() else None
    return installation.declarations.exposed.of(mapped) if installation else ()
