import random
from collections import Counter
from datetime import date, timedelta

import pytest

from flask_agora.console.queries import start_of
from flask_agora.messages import new_id
from tests.console.test_totals import TOKENS, all_items, entry, write

FIRST = date(2024, 1, 20)


def at(day):
    return start_of(FIRST + timedelta(day))


def during(start, days):
    return {"from": FIRST + timedelta(start), "to": FIRST + timedelta(start + days - 1)}


def true_ranking(rows, tenant, start, days):
    costs, tokens = Counter(), Counter()
    for row in rows:
        if at(start) <= row["created_at"] < at(start + days) and tenant in (None, row["tenant"]):
            costs[row["tenant"], row["owner"]] += row["cost"] or 0
            tokens[row["tenant"], row["owner"]] += sum(row[name] for name in TOKENS)
    return sorted(((costs[key], tokens[key], *key) for key in costs), reverse=True)


def shown(items):
    return [
        (round((item["costUsd"] or 0) * 10**12), item["totalTokens"], item["tenant"], item["actor"])
        for item in items
    ]


def test_the_top_of_any_days_is_the_ledgers(make_host, database_url):
    """The first 30 days have no prices, so tokens decide there. Many totals are ties."""
    host, chance = make_host(AGORA_DATABASE_URL=database_url), random.Random(1)

    def spend(count):
        for day in chance.choices(range(140), k=count):
            yield entry(
                tenant=chance.choice("ab"),
                owner=str(chance.randrange(25)),
                created_at=at(day),
                cost=chance.randrange(4) * 10**12 if day >= 30 else None,
                input_tokens=chance.randrange(3),
            )

    rows = [*spend(900)]
    write(host, *rows)
    host.sweep()
    refunded = [row for row in rows if row["cost"]][:4]
    late = [row | {"id": new_id(), "corrects": row["id"], "cost": -row["cost"]} for row in refunded]
    rows += (tail := [*spend(4), *(row | dict.fromkeys(TOKENS, 0) for row in late)])
    write(host, *tail)
    for days in (2, 3, 5, 9, 17, 30, 70, 130):
        for reader, tenant in [("root", None), ("admin", "a")]:
            for start in (2, chance.randrange(141 - days)):
                query = {"limit": 2, "cursor": 1, **during(start, days)}
                page = host.user(reader).get("/governance/spend/actor", query_string=query).json
                assert shown(page["items"]) == true_ranking(rows, tenant, start, days)[1:3]


@pytest.mark.parametrize("days", [3, 12, 40, 130])
def test_an_actor_who_leads_no_day_week_or_month_can_lead_them_all(host, days):
    steady = [entry(owner="steady", created_at=at(day)) for day in range(days)]
    bursts = [
        entry(owner=f"{day}-{number}", created_at=at(day), cost=(days - 1) * 10**12)
        for day in range(0, days, 1 + days // 10)
        for number in range(5)
    ]
    write(host, *steady, *bursts, entry(owner="earlier", created_at=at(-1), cost=10**15))
    host.sweep()
    query = {"limit": 1, **during(0, days)}
    [first] = host.user("admin").get("/governance/spend/actor", query_string=query).json["items"]
    assert (first["actor"], first["costUsd"]) == ("steady", days)


def test_pages_of_a_tie_hold_each_actor_once_whatever_the_collation(make_host, postgresql_url):
    host, names = make_host(AGORA_DATABASE_URL=postgresql_url), [*"aBcDeFgH"]
    with host.runtime.store.write() as connection:
        connection.exec_driver_sql(
            'ALTER TABLE agora_spenders ALTER name TYPE varchar(191) COLLATE "en-x-icu"'
        )
    write(host, *(entry(owner=name) for name in names))
    host.sweep()
    items = all_items(host.user("admin"), "spend/actor", limit=2)
    assert [item["actor"] for item in items] == sorted(names, reverse=True)
