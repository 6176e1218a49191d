import contextlib
import json
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
import rq

from tests.support.model_server import Hold, ModelServer
from tests.support.services import ROOT, Redis, environment, program, wait_until
from tests.upgrade.stores import ServerStores, SqliteStores

pytest.register_assert_rewrite("tests.upgrade.cases", "tests.upgrade.users")

from tests.upgrade import reports  # noqa: E402
from tests.upgrade.model import obey  # noqa: E402
from tests.upgrade.shop import TENANT  # noqa: E402
from tests.upgrade.users import Shop  # noqa: E402

RELEASE = "8ae86c273dae896db0bbc1f7c6a7a0bfdbcc1f0c"


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    """A folder with the released code."""
    command = [program("git"), "archive", RELEASE, "flask_agora", "templates", "static"]
    archive = subprocess.run(command, cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"The released commit is missing: {archive.stderr.decode()}")
    folder = tmp_path_factory.mktemp("release")
    subprocess.run([program("tar"), "-x"], input=archive.stdout, cwd=folder, check=True)
    return folder


@pytest.fixture(scope="module", params=["sqlite", "postgres", "mariadb"])
def stores(request, tmp_path_factory):
    if request.param == "sqlite":
        yield SqliteStores(tmp_path_factory.mktemp("sqlite"))
        return
    with ServerStores(request.getfixturevalue(f"{request.param}_server")) as stores:
        yield stores


@pytest.fixture(scope="module")
def model_server():
    with ModelServer() as server, pytest.MonkeyPatch.context() as patch:
        for name, value in server.env.items():
            patch.setenv(name, value)
        yield server


@pytest.fixture(scope="module")
def fill(release, model_server):
    """`fill(config)` has the released code fill a store, and returns what it saved."""
    with subprocess.Popen(
        [sys.executable, "-m", "tests.upgrade.fill", release],
        cwd=release,
        env=environment(model_server.env | {"PYTHONPATH": f"{release}:{ROOT}"}),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as filler:

        def fill(config):
            model_server.script(partial(obey, hold=Hold()))
            print(json.dumps(config), file=filler.stdin, flush=True)
            assert filler.stdout.readline() == f"{-signal.SIGKILL}\n", "See the captured stderr."
            assert not model_server.refused
            return json.loads(Path(config["FOLDER"], "saved.json").read_text())

        yield fill


@pytest.fixture(scope="module")
def filled(fill, stores, tmp_path_factory):
    """A store and a Redis as the release left them, and a copy of the store."""
    with Redis() as redis:
        url = stores.new()
        config = {
            "FOLDER": str(tmp_path_factory.mktemp("shop")),
            "SQLALCHEMY_DATABASE_URI": url,
            "AGORA_REDIS_URL": redis.url,
        }
        yield SimpleNamespace(**fill(config), config=config, redis=redis, copy=stores.copy(url))


@pytest.fixture(scope="module")
def upgraded(filled):
    """Today's code on the store after `db upgrade`, and its report before any work went on."""
    shop = Shop(**filled.config, AGORA_EAGER=True, AGORA_AUTO_MIGRATE=False)
    shop.command("db", "upgrade")
    return SimpleNamespace(shop=shop, report=reports.later_report(shop, filled.report))


@pytest.fixture(scope="module")
def recovered(filled, upgraded, model_server):
    """The shop, once the release's jobs were performed and the sweeper has found the rest."""
    shop = upgraded.shop
    model_server.script(obey)
    with filled.redis.client() as redis:
        jobs = rq.Queue(connection=redis).jobs
        assert len(jobs) >= 5
        for job in jobs:
            # As a worker would, without its slow start. The sweeper makes up for one that fails.
            with shop.app.app_context(), contextlib.suppress(Exception):
                job.perform()
            job.delete()

    def is_at_rest():
        shop.command("sweep")
        busy = [f"runs?status={status}" for status in ("queued", "running")]
        busy += [f"approvals?status={status}" for status in ("approved", "executing")]
        documents = shop.agora.documents.list(tenant=TENANT)
        return all(each["status"] == "ready" for each in documents) and not any(
            shop.admin.get(f"/governance/{path}")["items"] for path in busy
        )

    wait_until(is_at_rest, interval=0.2)
    shop.command("sweep")
    assert not model_server.refused
    return shop
