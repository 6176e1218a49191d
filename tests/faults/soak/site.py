"""The processes of the soak."""

import tempfile
from pathlib import Path

import psutil

from tests.faults.deployment import Deployment, obey
from tests.support.model_server import ModelServer, answer
from tests.support.services import Postgres, Redis

_NO_FORK = ["--worker-class", "rq.SimpleWorker"]


def _reply(request):
    """A long message gets a slow answer, so that a greedy user's runs pile up."""
    is_long = len(request.blocks("text")[-1]["text"]) > 10_000
    return answer(obey(request), gap=0.5 if is_long else 0.01)


class Site:
    """`steady` is a web process that no fault is aimed at, so that its memory can be watched."""

    lease_seconds = 3

    def __init__(self, stack, *, is_long):
        enter = stack.enter_context
        self.postgres, self.redis = enter(Postgres()), enter(Redis())
        self.model = enter(ModelServer(_reply))
        config = {
            "AGORA_LEASE_SECONDS": self.lease_seconds,
            "AGORA_DATABASE_TIMEOUT": self.lease_seconds + 1,
            # The customers send without a pause, and all day.
            "AGORA_RATE_LIMIT": {"sends_per_minute": 600},
            "AGORA_QUOTA": {kind: {"day": {"usd": 100_000}} for kind in ("actor", "tenant")},
            "SQLALCHEMY_ENGINE_OPTIONS": {"pool_size": 15, "max_overflow": 0},
            "TOOL_SECONDS": 0.1,
        }
        folder, database = (
            Path(enter(tempfile.TemporaryDirectory())),
            self.postgres.create_database(),
        )
        self.shop = shop = enter(Deployment(folder, self.model, database, self.redis.url, **config))
        self.web, self.steady = shop.web_of_two(), shop.web(config={"SPARED": True})
        # A bare worker that forks imports the app for each job, which would take half of a core.
        bare = shop.bare_worker(*_NO_FORK) if is_long else shop.bare_worker()
        self.workers = [bare, shop.bare_worker(*_NO_FORK), shop.preloaded_worker()]
        [self._steady_worker] = map(psutil.Process, self.steady.children())

    def backlog(self):
        """The approved actions that wait for a worker."""
        query = "SELECT count(*) FROM agora_approvals WHERE status = 'approved'"
        return self.shop.query(query)[0][0]

    def steady_megabytes(self):
        return round(self._steady_worker.memory_info().rss / 2**20)
