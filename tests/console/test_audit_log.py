import itertools
import json
import random
from datetime import timedelta

from flask_agora import ALL_TENANTS, Actor
from flask_agora.console.queries import today
from flask_agora.governance import audit
from tests.console.test_totals import all_items


def test_any_filters_page_through_the_entries_that_the_export_has(make_host, database_url):
    host, chance = make_host(AGORA_DATABASE_URL=database_url), random.Random(1)
    with host.runtime.store.write() as connection:
        for _ in range(120):
            audit.record(
                connection,
                chance.choice(["approval.approved", "approval.rejected", "approvals.other"]),
                tenant=chance.choice(["a", "a", "b", ALL_TENANTS]),
                actor=chance.choice([Actor("1", tenant="a"), Actor("1", tenant="b"), None]),
                tool=chance.choice(["refund", "refund_all", None]),
                owner="1",
            )
    for reader, event, actor, tool in itertools.product(
        ["admin", "root"], [None, "approval", "approval.rejected"], [None, "1"], [None, "refund"]
    ):
        user, query = host.user(reader), {"event": event, "actor": actor, "tool": tool}
        paged = all_items(user, "audit", limit=5, to=today() + timedelta(1), **query)
        file = user.get("/governance/audit/export", query_string={"format": "jsonl", **query}).text
        # The export's own entry is the last, if it matches.
        exported = [json.loads(line) for line in file.splitlines()]
        assert paged
        assert paged[::-1] == (exported if event or actor or tool else exported[:-1])
    root = host.user("root")
    assert all_items(root, "audit", tool="refund", to=today() - timedelta(2)) == []
    assert all_items(root, "audit", actor="2") == all_items(root, "audit", event="pause") == []
