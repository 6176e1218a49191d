"""The ``flask agora`` commands."""

from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any

import click
from flask.cli import AppGroup

from flask_agora.store.database import UNAVAILABLE
from flask_agora.values.errors import ConfigurationError, Refusal

_OWN = {
    "chat": "chat:chat",
    "check": "check:check",
    "db": "operations:db",
    "prices": "prices:prices",
    "sweep": "operations:sweep",
    "worker": "operations:worker",
}


class Commands(AppGroup):
    """Imports each command lazily, since a web process runs none of them."""

    def __init__(self, of_features: Mapping[str, str]) -> None:
        super().__init__("agora", help="Check, run and look after the agent.")
        self._paths = {name: f"{__name__}.{path}" for name, path in _OWN.items()} | dict(
            of_features
        )

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted({*self._paths, *self.commands})

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self._paths:
            return super().get_command(ctx, cmd_name)
        command: click.Command = resolve_name(self._paths[cmd_name])
        return command

    def invoke(self, ctx: click.Context) -> Any:
        """Print a self-explanatory error without a traceback."""
        try:
            return super().invoke(ctx)
        except (ConfigurationError, Refusal) as error:
            raise click.ClickException(str(error)) from error
        except UNAVAILABLE as error:
            raise click.ClickException(f"The database is unavailable: {cause(error)}") from error


def cause(error: Exception) -> str:
    """The driver's own first line, without the statement that SQLAlchemy adds."""
    return str(getattr(error, "orig", error)).partition("\n")[0] or type(error).__name__
