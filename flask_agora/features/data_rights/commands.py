"""``flask agora export``, ``erase`` and ``prune``."""

import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, BinaryIO

import click
import sqlalchemy as sa
from flask.cli import with_appcontext
from redis import RedisError

from flask_agora.features.data_rights.erasure import Eraser
from flask_agora.features.data_rights.export import Exporter
from flask_agora.features.data_rights.holdings import NOTHING_STORED, SubjectRows, meant_by
from flask_agora.features.data_rights.removal import Removed
from flask_agora.features.data_rights.retention import Pruner
from flask_agora.messages import encode
from flask_agora.runtime import get_runtime
from flask_agora.store.tables.budgets import budgets
from flask_agora.values.actors import Actor

UNFINISHED = 3
"""The exit status of an erasure that must be run again."""
NO_MATCH = 4


class NothingStored(click.ClickException):
    exit_code = NO_MATCH

    def __init__(self) -> None:
        super().__init__(NOTHING_STORED)


def _shared_options(command: Callable[..., Any]) -> Callable[..., Any]:
    user = click.option("--user", help="A user's id. Add --tenant if they have one.")
    tenant = click.option("--tenant", help="The user's tenant; alone, the whole tenant.")
    dry_run = click.option("--dry-run", is_flag=True, help="Only count, and change nothing.")
    return user(tenant(dry_run(with_appcontext(command))))


@click.command()
@click.option("--output", "-o", type=click.Path(dir_okay=False), help="A new file to write.")
@_shared_options
def export(user: str | None, tenant: str | None, dry_run: bool, output: str | None) -> None:
    """Write all that is stored of a user or a tenant, as JSON Lines."""
    subject, counts = _subject(user, tenant), Counter[str]()
    rows = get_runtime().parts.get(Exporter).export(subject, dry_run=dry_run)
    if rows is None:
        raise NothingStored
    with nullcontext() if dry_run else _destination(output) as file:
        for table, row in rows:
            counts[table] += 1
            if file:
                file.write(encode({"table": table, "row": row}) + b"\n")
    verb = "Would export" if dry_run else "Exported"
    click.echo(f"{verb}: {_listed(dict(sorted(counts.items())))}", err=True)


@click.command()
@click.option("--stop", is_flag=True, help="First cancel their runs and pending approvals.")
@click.option("--yes", is_flag=True, help="Do not ask for confirmation.")
@_shared_options
def erase(user: str | None, tenant: str | None, dry_run: bool, stop: bool, yes: bool) -> None:
    """Erase a user or a tenant for good. Exits with 3 if threads were skipped, 4 if no match."""
    subject, runtime = _subject(user, tenant), get_runtime()
    if not (yes or dry_run):
        whom = f"EVERY user and document of tenant {tenant}" if user is None else f"user {user}"
        within = f" of tenant {tenant}" if user and tenant else ""
        click.confirm(f"Erase {whom}{within}? It cannot be undone.", abort=True)
    with _needing_redis(), runtime.tasks.wait_on_exit():
        report = runtime.parts.get(Eraser).erase(subject, stop=stop, dry_run=dry_run)
    if not report.matched:
        raise NothingStored
    _print(report, dry_run)
    if report.skipped and not dry_run:
        click.echo("Run this again once they are done" + ("." if stop else ", or with --stop."))
        raise SystemExit(UNFINISHED)


@click.command()
@click.option(
    "--days",
    type=click.IntRange(min=1),
    help="Remove threads unused for this long, whatever AGORA_RETENTION says.",
)
@_shared_options
def prune(user: str | None, tenant: str | None, dry_run: bool, days: int | None) -> None:
    """Remove deleted threads, and those that are past their retention."""
    subject = None if user is None and tenant is None else _subject(user, tenant)
    subject = subject and meant_by(get_runtime().given_actors, subject)[0]
    with _needing_redis():
        _print(get_runtime().parts.get(Pruner).prune(subject, days, dry_run=dry_run), dry_run)


def _subject(user: str | None, tenant: str | None) -> SubjectRows:
    if user is None and tenant is None:
        raise click.UsageError("Give --user, --tenant or both.")
    try:
        if user is None:
            return SubjectRows.of(None, tenant)
        subject = SubjectRows.of(Actor(user, tenant=tenant), None)
    except ValueError as error:
        raise click.UsageError(str(error)) from error
    if tenant is None:
        _refuse_forgotten_tenant(user)
    return subject


def _refuse_forgotten_tenant(user: str) -> None:
    """Refuse a tenant's user given without ``--tenant``: finding nothing would look like success.

    Anybody who has sent a message has a budget row.
    """
    query = sa.select(budgets.c.tenant).where(budgets.c.kind == "actor", budgets.c.owner == user)
    with get_runtime().store.read() as connection:
        tenants = connection.scalars(query.order_by(budgets.c.tenant).limit(5)).all()
    if tenants and "" not in tenants:
        raise click.UsageError(
            f"User {user} is known only within a tenant ({', '.join(tenants)}). Add --tenant."
        )


@contextmanager
def _destination(path: str | None) -> Iterator[BinaryIO]:
    """Open a new file that only its owner can read. It is removed if the export fails."""
    if path is None:
        yield sys.stdout.buffer
        return
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    except OSError as error:
        raise click.FileError(path, error.strerror) from error
    try:
        with open(descriptor, "wb") as file:
            yield file
    except BaseException:
        os.unlink(path)
        raise


@contextmanager
def _needing_redis() -> Iterator[None]:
    try:
        yield
    except RedisError as error:
        message = f"Redis holds recent events and is unavailable: {error} Run this again later."
        raise click.ClickException(message) from error


def _print(report: Removed, dry_run: bool) -> None:
    click.echo(f"{'Would delete' if dry_run else 'Deleted'}: {_listed(report.deleted)}")
    if report.anonymized:
        click.echo(
            f"{'Would anonymize' if dry_run else 'Anonymized'}: {_listed(report.anonymized)}"
        )
    for id in report.skipped:
        click.echo(f"{'Would skip' if dry_run else 'Skipped'}: thread {id}, which is at work")


def _listed(counts: dict[str, int]) -> str:
    return ", ".join(f"{table} {count:,}" for table, count in counts.items()) or "nothing"
