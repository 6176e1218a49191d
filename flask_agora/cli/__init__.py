"""The ``flask agora`` commands."""

from pkgutil import resolve_name
from typing import Any

import click
from flask.cli import AppGroup

from flask_agora.errors import ConfigurationError, Refusal
from flask_agora.store.database import UNAVAILABLE

# A web process runs none of them, so each is imported when it is asked for.
COMMANDS = {
    "chat": "chat:chat",
    "check": "check:check",
    "db": "operations:db",
    "erase": "data_rights:erase",
    "export": "data_rights:export",
    "ingest": "ingest:ingest",
    "prices": "prices:prices",
    "prune": "data_rights:prune",
    "reindex": "ingest:reindex",
    "sweep": "operations:sweep",
    "worker": "operations:worker",
}


class Commands(AppGroup):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted({*COMMANDS, *self.commands})

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return super().get_command(ctx, cmd_name)
        command: click.Command = resolve_name(f"{__name__}.{COMMANDS[cmd_name]}")
        return command

    def invoke(self, ctx: click.Context) -> Any:
        """An error whose text says it all needs no traceback."""
        try:
            return super().invoke(ctx)
        except (ConfigurationError, Refusal) as error:
            raise click.ClickException(str(error)) from error
        except UNAVAILABLE as error:
            raise click.ClickException(f"The database is unavailable: {cause(error)}") from error


def cause(error: Exception) -> str:
    """The driver's own first line, without the statement that SQLAlchemy adds."""
    return str(getattr(error, "orig", error)).partition("\n")[0] or type(error).__name__


commands = Commands("agora", help="Check, run and look after the agent.")
