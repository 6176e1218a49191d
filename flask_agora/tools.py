"""What a tool is."""

import hashlib
import inspect
import json
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from flask_agora.actors import role_names
from flask_agora.arguments import Arguments, SignatureArguments, describe
from flask_agora.errors import ConfigurationError

REQUESTER = "requester"
Approver = str | list[str]
Mode = Literal["blocking", "independent"]

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


def check_name(name: str, what: str) -> None:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise ConfigurationError(
            f"{name!r} cannot name {what}. Use 1 to 64 ASCII letters, digits, '_' or '-'."
        )


def approver_of(value: str | Iterable[Any]) -> Approver:
    """``"requester"``, a role, or a list of roles."""
    approver = value if isinstance(value, str) else list(role_names(value))
    if not approver or (isinstance(approver, list) and REQUESTER in approver):
        raise ConfigurationError(
            f"approver={value!r} is not valid. Give 'requester', a role or a list of roles."
        )
    return approver


@dataclass(kw_only=True, eq=False)
class Tool:
    function: Callable[..., Any]
    name: str
    kind: Literal["read", "action", "internal"] = "read"
    """An ``internal`` tool changes only the store. It is called as ``function(change, run,
    call, **values)`` inside the run's transaction, so it happens exactly once, and it either
    returns its result or leaves the call waiting."""
    description: str = ""
    given_arguments: Arguments | None = None
    """For a tool whose schema does not come from its function's signature."""
    roles: tuple[str, ...] | None = None
    anonymous: bool = False
    timeout: float | None = None
    max_result: int | None = None
    approver: Approver = REQUESTER
    can_decide: Callable[..., bool] | None = None
    mode: Mode | None = None
    ttl: float | None = None
    idempotent: bool = False
    implied: bool = False
    """The agent's own options ask for it, so its list of tools need not."""
    essential: bool = False
    """Part of how a run works: no list, role or rule takes it away."""
    extras: dict[str, Any] = field(default_factory=dict)
    """Options that belong to a feature."""

    def __post_init__(self) -> None:
        check_name(self.name, "a tool")
        if inspect.iscoroutinefunction(self.function):
            raise ConfigurationError(f"The tool {self.name!r} is async. Make it a plain function.")
        if self.mode not in (None, "blocking", "independent"):
            raise ConfigurationError(f"mode={self.mode!r} must be 'blocking' or 'independent'.")
        for option in ("timeout", "ttl", "max_result"):
            value = getattr(self, option)
            if value is not None and not (isinstance(value, int | float) and value > 0):
                raise ConfigurationError(f"{option}={value!r} must be a positive number.")
        self.roles = None if self.roles is None else role_names(self.roles)
        self.approver = approver_of(self.approver)
        self.description = self.description or describe(self.function)

    @cached_property
    def arguments(self) -> Arguments:
        """Built at first use, when the signature's forward references can be resolved."""
        return self.given_arguments or SignatureArguments(self.function, self.name)

    @cached_property
    def schema_text(self) -> str:
        return json.dumps(self.arguments.schema, sort_keys=True)

    @cached_property
    def fingerprint(self) -> str:
        """Changes when a deploy changes what the tool accepts, but not with its wording."""
        shape = json.loads(self.schema_text, object_hook=_without_description)
        return hashlib.sha256(json.dumps(shape).encode()).hexdigest()[:32]

    @property
    def repeatable(self) -> bool:
        return self.kind != "action" or self.idempotent


def _without_description(node: dict[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in node.items() if not (k == "description" and isinstance(v, str))}
