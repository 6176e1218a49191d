"""Each folder here is a feature. Its ``feature.py`` declares all that it adds."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import sqlalchemy as sa

from flask_agora.host.declarations import Declarations
from flask_agora.host.settings.base import Section
from flask_agora.routing.routes import Route

S = TypeVar("S", bound=Section)


@dataclass(frozen=True)
class Feature(Generic[S]):
    """Plugins and commands are named ``module:name``, and imported only when they are needed."""

    package: str | None
    settings: type[S] | None = None
    tables: Sequence[sa.Table] = ()
    routes: Sequence[Route] = ()
    plugins: Mapping[str, Callable[[S, Declarations], object]] = field(default_factory=dict)
    """Classes that implement hooks, each with the condition that turns it on."""
    commands: Mapping[str, str] = field(default_factory=dict)


def always(settings: Section, declared: Declarations) -> bool:
    return True
