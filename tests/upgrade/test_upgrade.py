"""The released code fills a store and is killed. Today's code upgrades it and carries on."""

import pytest

from tests.upgrade import reports
from tests.upgrade.cases import CASES
from tests.upgrade.model import obey
from tests.upgrade.users import Shop, User


def test_after_db_upgrade_everything_reads_as_it_did(filled, upgraded):
    assert reports.changes(filled.report, upgraded.report) == []


def test_after_an_automatic_migration_the_store_reads_as_it_did(filled):
    shop = Shop(**filled.config | {"SQLALCHEMY_DATABASE_URI": filled.copy}, AGORA_EAGER=True)
    # The migrations are those of `db upgrade`, so a sample is enough.
    sample = reports.sample(filled.report)
    assert reports.changes(sample, reports.later_report(shop, sample)) == []


@pytest.mark.parametrize("name", CASES)
def test_after_the_upgrade(name, filled, recovered, model_server):
    model_server.script(obey)
    CASES[name](User(recovered, name), model_server).finish(filled.left[name])
    assert not model_server.refused


def test_a_report_may_gain_keys_but_not_lose_or_change_any():
    old = {"kept": [{"id": 1}], "lost": None, "changed": True, "list": [1]}
    new = {"kept": [{"id": 1, "new": 2}], "changed": 1, "list": [1, 1]}
    assert list(reports.differences(old, new)) == [
        "[lost] is gone",
        "[changed] was True, and is 1",
        "[list] was [1], and is [1, 1]",
    ]
