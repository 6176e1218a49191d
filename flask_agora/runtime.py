"""One app's live state in one process."""

import logging
import os
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from flask import Flask, current_app

from flask_agora.budgets.overheads import Overheads
from flask_agora.budgets.pricing import Pricing
from flask_agora.budgets.quota import Upkeep
from flask_agora.governance.approvals.text_decisions import TextDecisions
from flask_agora.governance.pauses import Switches
from flask_agora.host.declarations import Declarations
from flask_agora.host.given_actors import EarlierLogins
from flask_agora.host.hooks import FEATURE_HOOKS, HOST_HOOKS, Hook, Hooks, hooks_of
from flask_agora.host.identity import Identities
from flask_agora.host.identity.owners import Owners
from flask_agora.host.settings import Settings
from flask_agora.host.tasks import Shutdown, Tasks, Ticker
from flask_agora.loop import driver, sweeper
from flask_agora.loop.actions import executor
from flask_agora.messages import new_id
from flask_agora.providers.base import Provider
from flask_agora.providers.catalog import Catalog
from flask_agora.runs.active import ActiveRun, as_host
from flask_agora.runs.jobs import Jobs
from flask_agora.runs.leases import Leases
from flask_agora.runs.results import Paging
from flask_agora.store import rows
from flask_agora.store.database import Store
from flask_agora.store.logins import Logins
from flask_agora.store.transcripts import Transcripts
from flask_agora.streams import redis_log
from flask_agora.streams.hub import Hub
from flask_agora.streams.sql_log import SqlLog
from flask_agora.streams.writer import Merger, Writer
from flask_agora.values.errors import ConfigurationError, not_found
from flask_agora.values.records import Approval, Call, Run, Thread

log = logging.getLogger(__name__)

_APP_HOOKS = ("start", "stop", "request")
_MAX_SWEEP_SECONDS = 10


class Runtime:
    """Built at first use, so after any fork and after gevent has patched."""

    def __init__(
        self, app: Flask, settings: Settings, declarations: Declarations, store: Store
    ) -> None:
        self.app, self.settings, self.declarations, self.store = app, settings, declarations, store
        self.id, self.pid = new_id(), os.getpid()
        self.identities = Identities(app, declarations, Owners(app, Logins(store)))
        self.redis: Any = redis_log.connect(settings.redis_url) if settings.redis_url else None
        self.hub = Hub(SqlLog(store) if self.redis is None else redis_log.RedisLog(self.redis))
        self.transcripts = Transcripts(store)
        self.tasks = Tasks()
        self.shutdown = Shutdown(settings.drain_seconds)
        self.jobs = Jobs(self)
        self.leases = Leases(self)
        self.catalog = Catalog(settings, declarations)
        self.prices = Pricing(self)
        self.hooks = Hooks()
        self.features: dict[str, Any] = {
            "paging": Paging(settings.limits.result_chars),
            "pauses": Switches(self),
            "text_decisions": TextDecisions(self),
            "budgets": Upkeep(self),
            "logins": EarlierLogins(self),
        }
        self.model_override: Provider | None = None
        self.overheads = Overheads()
        self._merger = Merger()
        self._closing = False
        interval = min(settings.lease_seconds / 2, _MAX_SWEEP_SECONDS)
        self.sweeper = Ticker(self._sweep, interval, "sweep")

    @property
    def eager(self) -> bool:
        return self.settings.is_eager(self.app)

    def eagerly(self) -> AbstractContextManager[None]:
        """Wrap whatever starts work, so that in eager mode the work is done on return."""
        return self.tasks.settled() if self.eager else nullcontext()

    def load_hooks(self) -> None:
        hooks = [_in_context(hook) for hook in self.declarations.hooks]
        for feature in self.features.values():
            hooks += hooks_of(feature, HOST_HOOKS + FEATURE_HOOKS)
        self.hooks = Hooks(hooks, self.declarations.callback.get("hook_error_handler"))

    def provider(self, model: Any = None) -> Provider:
        """The provider of a model id or object; by default, of ``AGORA_MODEL``."""
        return self.model_override or self.catalog.provider(model)

    def model_of(self, run: Run) -> str:
        """The id of a new run's model. Slow imports happen here, before a lease is running."""
        provider = self.provider(run.model or self.declarations.agents[run.agent].model)
        self.warm(provider)
        return provider.model

    def warm(self, provider: Provider) -> None:
        """Load its SDK, its client and its price."""
        if warm := getattr(provider, "warm", None):
            warm()
        self.prices.prepare(provider.model)

    def writer(self, subject: Run | Thread) -> Writer:
        if isinstance(subject, Thread):
            return Writer(self.hub, self._merger, subject.id)
        sub_agent = subject.id if subject.awaited else None
        return Writer(self.hub, self._merger, *subject.stream, sub_agent)

    def activate(self, run: Run, thread: Thread) -> ActiveRun:
        """A run to look at and to call hooks with, which this process does not hold."""
        return self.leases.holder_of(run) or ActiveRun(self, run, thread)

    def activate_call(self, subject: Approval | Call) -> tuple[ActiveRun, Call]:
        """A call and its run, with nothing cached: the requester is loaded anew."""
        with self.store.read() as connection:
            run = rows.runs.get(connection, subject.run_id)
            thread = run and rows.threads.get(connection, run.thread_id)
            call = rows.calls.get(connection, subject.id)
        if not (run and thread and call):
            raise not_found("call")
        active = ActiveRun(self, run, thread)
        active.scratch["only_tool"] = call.tool  # Lets a `tools` hook skip costly work.
        return active, call

    def dispatch(self, run: Run) -> None:
        if run.background:
            self.jobs.enqueue(driver.resume, run.root_thread_id, run.id)
        else:
            self.tasks.spawn(driver.resume, self, run.root_thread_id, run.id)

    def dispatch_action(self, approval_id: str) -> None:
        self.jobs.enqueue(executor.execute, approval_id)

    def drain(self, seconds: float) -> None:
        """Let work in progress finish, then hand what is left to other processes."""
        if not self.tasks.all.wait(seconds):
            self.leases.give_up()
        self.hub.flush()
        self.hooks.observe("drain")

    def close(self) -> None:
        if self._closing or self.pid != os.getpid():
            return
        self._closing = True
        try:
            self.drain(self.shutdown.begin())
        finally:
            self.hooks.observe("stop", self.app)
            self.store.engine.dispose()

    def _sweep(self) -> bool:
        if not self.shutdown.begun:
            sweeper.sweep(self)
        return not self.shutdown.begun


def _in_context(hook: Hook) -> Hook:
    return hook if hook.name in _APP_HOOKS else hook._replace(function=as_host(hook.function))


def get_runtime(app: Flask | None = None) -> Runtime:
    app = app or current_app
    if "agora" not in app.extensions:
        raise ConfigurationError(f"The app {app.name!r} has no Agora. Call agora.init_app(app).")
    runtime: Runtime = app.extensions["agora"].runtime()
    return runtime
