import contextlib

import pytest

from tests.faults.deployment import Deployment, obey
from tests.governance.conftest import desk, later, make_desk  # noqa: F401
from tests.support.model_server import ModelServer


def _print_logs(deployment):
    for process in deployment.processes:
        print(f"--- {process.command}\n{process.log[-10_000:]}")


@pytest.fixture
def deploy(model, tmp_path):
    """`deploy(database_url, redis_url, **config)`, for a test that kills or stops things."""
    model.script(obey)
    with contextlib.ExitStack() as stack:

        def deploy(*urls, **config):
            deployment = stack.enter_context(Deployment(tmp_path, model, *urls, **config))
            stack.callback(_print_logs, deployment)
            return deployment

        yield deploy


@pytest.fixture(scope="module", params=["postgresql and redis", "sqlite alone"])
def _pair(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pair")
    with contextlib.ExitStack() as stack:
        urls = [f"sqlite:///{folder / 'shop.db'}"]
        if request.param == "postgresql and redis":
            postgres, redis = map(request.getfixturevalue, ["postgres_server", "redis_server"])
            redis.start().flush()
            urls = [stack.enter_context(postgres.database()), redis.url]
        model = stack.enter_context(ModelServer())
        pool = {"pool_size": 2, "max_overflow": 0, "pool_timeout": 20}
        shop = Deployment(
            folder, model, *urls, SQLALCHEMY_ENGINE_OPTIONS=pool, AGORA_LEASE_SECONDS=30
        )
        shop.one, shop.two = stack.enter_context(shop).webs(2)
        if shop.redis_url:
            shop.bare_worker()
        yield shop


@pytest.fixture
def pair(_pair):
    """Web processes `one` and `two`, with pools of two connections, shared by a module's tests."""
    _pair.model.script(obey)
    (_pair.folder / "effects").write_text("")
    yield _pair
    _print_logs(_pair)
    assert not _pair.model.refused
