"""What a version says of the store, and whether a later version still says it."""

import json
from datetime import UTC, datetime

from tests.upgrade.shop import TENANT
from tests.upgrade.users import User

OF_THE_CONSOLE = (
    *("runs", "threads/recent", "tool-calls/recent", "approvals", "approvals/pending", "pauses"),
    *("spend/model", "spend/actor", "spend/tenant", "usage/trend", "tools/stats", "reliability"),
    "budgets",
)
OF_EACH_USER = ("/approvals/mine", "/attachments", "/memories")
OF_THE_DAY = ("/quota", "/governance/budgets")


def read(shop, user, path):
    """The status and the JSON, with all the pages of a list."""
    response = User(shop, user).open("GET", path, expect=None)
    body = page = response.json
    while "items" in page and (cursor := page.pop("nextCursor", None)):
        page = User(shop, user).open("GET", path, query_string={"cursor": cursor}).json
        body["items"] += page["items"]
    return {"status": response.status_code, "body": body}


def first_report(shop):
    """Follows the lists to all that the store holds."""
    http = {}

    def visit(user, path):
        answer = http[f"{user} {path}"] = read(shop, user, path)
        return answer["body"]

    console = {name: visit("admin", f"/governance/{name}") for name in OF_THE_CONSOLE}
    runs = console["runs"]["items"]
    visit("finance", "/approvals/mine")
    visit(runs[0]["actor"], "/quota")
    hidden = {run["threadId"] for run in runs}
    for user in sorted({run["actor"] for run in runs}):
        for path in OF_EACH_USER:
            if not visit(user, path)["items"]:
                del http[f"{user} {path}"]  # Most are empty, and not worth reading again.
        for thread in visit(user, "/threads")["items"]:
            visit(user, f"/threads/{thread['id']}")
            hidden.discard(thread["id"])
    for id in sorted(hidden):
        visit("admin", f"/governance/threads/{id}")
    for run in runs:
        visit("admin", f"/governance/runs/{run['id']}")
        for form in visit(run["actor"], f"/runs/{run['id']}").get("questions", ()):
            visit(run["actor"], f"/questions/{form['id']}")
    for approval in console["approvals"]["items"]:
        visit(approval["requester"], f"/approvals/{approval['id']}")
    # Reading a transcript adds to the audit log, so the log is read last here, and first later.
    visit("admin", "/governance/audit")
    return _report(shop, http)


def later_report(shop, first):
    return _report(shop, {key: read(shop, *key.split(" ")) for key in reversed(first["http"])})


def sample(report):
    """Every fifth answer, the audit log among them."""
    return report | {"http": dict(reversed(list(report["http"].items())[::-5]))}


def _report(shop, http):
    documents = json.loads(json.dumps(shop.agora.documents.list(tenant=TENANT)))
    return {"http": http, "documents": documents, "day": datetime.now(UTC).date().isoformat()}


def changes(first, later):
    if first["day"] != later["day"]:  # The daily budgets started again at midnight.
        http = {key: each for key, each in first["http"].items() if not key.endswith(OF_THE_DAY)}
        first = first | {"http": http, "day": later["day"]}
    return list(differences(first, later))


def differences(old, new, where=""):
    """Every old key must keep its value. New keys may appear, but a list keeps its length."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in old.items():
            if key in new:
                yield from differences(value, new[key], f"{where}[{key}]")
            else:
                yield f"{where}[{key}] is gone"
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from differences(*pair, f"{where}[{index}]")
    elif old != new or isinstance(old, bool) != isinstance(new, bool):
        yield f"{where} was {old!r}, and is {new!r}"
