"""What open pages cost while nothing happens: 500 chats, and 50 inboxes with five cards each."""

import asyncio
import json
import sys
import time
from collections import Counter
from collections.abc import Iterator

from benchmarks import load, pages, report
from benchmarks.client import Client, Json, post_json
from benchmarks.contenders import Running, agora, running
from tests.support.services import WebServer

GOAL = 0.03
CHATS, INBOXES, CARDS = 500, 50, 5
# An idle chat reconnects and is read again after ten minutes, so the window holds that once.
SECONDS = 620
# A multiple of the heartbeat and of the inbox's interval, so that both are spread evenly.
RAMP_SECONDS = 15
_POSTGRES = {
    "postgres": True,
    "postgres_options": ["--shared_preload_libraries=pg_stat_statements"],
}
SETUPS = [
    agora("Idle on SQLite", app="idle_app"),
    agora("Idle on PostgreSQL", app="idle_app", **_POSTGRES),
    agora("Idle on PostgreSQL, Redis", app="idle_app", redis=True, worker=True, **_POSTGRES),
]


async def _send(client: Client, message: str) -> str:
    return json.loads(await client.read(post_json("/agent/chat", {"message": message})))["threadId"]


def _statements(started: Running) -> int:
    if started.postgres:
        started.postgres.execute("CREATE EXTENSION IF NOT EXISTS pg_stat_statements")
        return int(started.postgres.execute("SELECT sum(calls) FROM pg_stat_statements")[0][0])
    with started.server.client() as client:
        return int(client.get("/statements").text)


async def _hold(started: Running, seconds: int) -> Json:
    port, requests = started.server.port, Counter()
    clerk = Client(port, "clerk-0@0")
    chatters = [Client(port, f"customer-{n}@0") for n in range(CHATS)]
    deciders = [Client(port, f"finance-{n}@0") for n in range(INBOXES)]
    for number in range(CARDS):
        await _send(clerk, f"[[tool=write_off query={number}]]")
    threads = [await _send(client, "Hello") for client in chatters]
    # A page that fails ends the group, and so the measurement.
    async with asyncio.TaskGroup() as group:
        tasks, began = [], time.monotonic()
        for n, (client, thread) in enumerate(zip(chatters, threads, strict=True)):
            # One at a time, so that a slow machine is not flooded.
            await asyncio.sleep(began + RAMP_SECONDS * n / CHATS - time.monotonic())
            opened = asyncio.Event()
            tasks.append(group.create_task(pages.chat(client, thread, requests, opened)))
            await opened.wait()
            if n % (CHATS // INBOXES) == 0:
                decider = deciders[n * INBOXES // CHATS]
                tasks.append(group.create_task(pages.inbox(decider, CARDS, requests)))
        await asyncio.sleep(1)  # The last pages are still opening.
        result = await _window(started, seconds, requests)
        for task in tasks:
            task.cancel()
    for client in [clerk, *chatters, *deciders]:
        client.close()
    return result


async def _window(started: Running, seconds: int, requests: Counter[str]) -> Json:
    statements, trees = _statements(started), ([started.server.pid], started.services)
    before, began = [load.cpu_seconds(tree) for tree in trees], time.perf_counter()
    requests.clear()
    await asyncio.sleep(seconds)
    taken = time.perf_counter() - began
    server, services = (load.cpu_seconds(t) - b for t, b in zip(trees, before, strict=True))
    return {
        "cores": (server + services) / taken,
        "of_which_services": services / taken,
        "statements_per_s": (_statements(started) - statements) / taken,
        "reconnections": requests["chat"],
        "polls": requests["inbox"],
    }


def measure(started: Running, seconds: int) -> Json:
    return asyncio.run(_hold(started, seconds))


def run(model: WebServer, seconds: int) -> Iterator[str]:
    """One round, since the window is long."""
    rows = []
    for each in SETUPS:
        print(each.name, file=sys.stderr)
        with running(each, model) as started:
            found = measure(started, seconds)
        shares = [f"{found[name]:.1%}" for name in ("cores", "of_which_services")]
        counts = [found[name] for name in ("statements_per_s", "reconnections", "polls")]
        rows.append([each.name, *shares, *counts])
        if found["cores"] >= GOAL:
            yield f"{each.name}: {shares[0]} of a core, where the goal is under {GOAL:.0%}."
    head = ["", "of a core", "of which in the services", "SQL statements a second"]
    title = f"{CHATS} idle chats and {INBOXES} open inboxes, for {seconds} seconds"
    report.table(title, [*head, "chat reconnections", "inbox polls"], rows)
