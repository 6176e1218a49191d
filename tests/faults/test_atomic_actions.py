"""An atomic action pays exactly once, wherever its process is killed or frozen."""

import contextlib
import itertools
import os
import signal

import pytest

from tests.faults import traps
from tests.faults.deployment import Deployment, obey
from tests.support.model_server import ModelServer
from tests.support.services import wait_until

_orders = itertools.count(1)


@pytest.fixture(scope="module", params=["sqlite", "postgres", "mariadb"])
def _shop(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("atomic")
    with contextlib.ExitStack() as stack:
        url = f"sqlite:///{folder / 'shop.db'}"
        if request.param != "sqlite":
            server = request.getfixturevalue(f"{request.param}_server")
            url = stack.enter_context(server.database())
        model = stack.enter_context(ModelServer(obey))
        shop = stack.enter_context(Deployment(folder, model, url, AGORA_LEASE_SECONDS=1.5))
        shop.server = shop.web_of_two()
        yield shop


@pytest.fixture
def shop(_shop):
    yield _shop
    print(_shop.server.log[-10_000:])


class Payment:
    """An approved action, whose process has just been caught in a trap."""

    def __init__(self, shop, tool, decider, fate, point):
        self.shop, self.order, self.user = shop, next(_orders), shop.user(shop.server, decider)
        self.id = shop.user(shop.server).ask_for(f"{tool} {self.order}")
        shop.traps.set(traps.Trap("atomic", fate, point))
        with shop.tools_held():  # So that the decision is answered first.
            assert self.user.approve(self.id).status_code == 200
        [self.catch] = wait_until(lambda: [c for c in shop.traps.catches() if c.key == self.id])

    def attempts(self):
        return sum(effect["key"] == self.id for effect in self.shop.effects())

    def ended(self):
        return self.user.wait_for(f"/approvals/{self.id}", "succeeded", "failed", "unknown")

    def wake(self):
        os.kill(self.catch.pid, signal.SIGCONT)
        wait_until(lambda: self.shop.traps.has_ended(self.catch))

    def assert_paid_once(self):
        approval = self.ended()
        assert approval["status"] == "succeeded"
        reference = approval["result"]["reference"]
        assert approval["result"] == {"message": f"Paid {self.order}", "reference": reference}
        for table in ("payments", "bookings"):
            rows = self.shop.query(f"SELECT reference FROM {table} WHERE order_id = {self.order}")
            assert rows == [(reference,)]


def test_killed_before_its_commit_it_runs_again_and_pays_once(shop):
    payment = Payment(shop, "confirm_atomic", "customer", "killed", traps.BEFORE_COMMIT)
    payment.assert_paid_once()
    assert payment.attempts() == 2


def test_killed_after_its_commit_it_succeeds_with_its_result_and_is_not_run_again(shop):
    payment = Payment(shop, "propose_atomic", "finance", "killed", traps.AFTER_COMMIT)
    payment.assert_paid_once()
    assert payment.attempts() == 1
    receipts = f"SELECT attempt, committed FROM agora_receipts WHERE approval_id = '{payment.id}'"
    assert shop.query(receipts) == [(1, True)]


def test_a_frozen_former_holder_that_wakes_cannot_commit(shop):
    # The last point at which another can overtake it. On SQLite, its first write locks the file.
    point = traps.BEFORE_WRITING if shop.engine.name == "sqlite" else traps.BEFORE_RECEIPT
    payment = Payment(shop, "propose_atomic", "finance", "frozen", point)
    result = payment.ended()["result"]
    payment.wake()
    payment.assert_paid_once()
    assert (payment.ended()["result"], payment.attempts()) == (result, 2)


def test_frozen_with_sqlites_lock_it_is_given_up_and_runs_again_once_the_lock_is_free(
    deploy, sqlite_url
):
    shop = deploy(sqlite_url, AGORA_LEASE_SECONDS=1.5)
    shop.server = shop.web_of_two()
    payment = Payment(shop, "propose_atomic", "finance", "frozen", traps.HALF_WAY)

    def recovery_has_met_the_lock():
        assert payment.user.get(f"/approvals/{payment.id}").json()["status"] == "executing"
        return "cannot be read yet" in shop.server.log

    wait_until(recovery_has_met_the_lock, interval=0.1)
    payment.wake()
    payment.assert_paid_once()
    assert payment.attempts() == 2
