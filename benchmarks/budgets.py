"""What budgets cost a turn, with an empty ledger and with a million rows in it.

python -m benchmarks.budgets [URL URL, of two empty databases]
"""

import sys
import tempfile
import time

from flask import Flask

from flask_agora import Actor, Agora
from flask_agora.runtime import get_runtime
from flask_agora.store.tables.budgets import ledger
from flask_agora.testing import ScriptedModel

ACTOR = Actor(7, tenant="shop")
WINDOWS = {period: {"tokens": 10**12, "usd": 10**6} for period in ("day", "month")}
ROUNDS, TURNS, ROWS = 20, 50, 1_000_000


def make_app(url: str, quota: dict) -> tuple[Flask, Agora]:
    app = Flask(__name__)
    model = ScriptedModel(["Hello."] * ROUNDS * TURNS, model="claude-sonnet-4-6")
    app.config.update(AGORA_DATABASE_URL=url, AGORA_MODEL=model, AGORA_QUOTA=quota, TESTING=True)
    agora = Agora(app)
    agora.actor_loader(lambda id, tenant: ACTOR)
    return app, agora


def fill_ledger(app: Flask) -> None:
    row = {column.name: 0 for column in ledger.c if not column.nullable}
    row |= {**ACTOR.scope, "created_at": time.time(), "cost": 1}
    row |= {"model": "claude-sonnet-4-6", "purpose": "chat", "outcome": "ok"}
    for start in range(0, ROWS, 10_000):
        with get_runtime(app).store.write() as connection:
            ids = (f"{number:032x}" for number in range(start, start + 10_000))
            connection.execute(ledger.insert(), [row | {"id": id, "run_id": id} for id in ids])


def measure(agents: dict[str, Agora]) -> None:
    """The best round of each, taken in turns so that a busy machine slows both alike."""
    rounds: dict[str, list[tuple[float, float]]] = {name: [] for name in agents}
    for _ in range(ROUNDS):
        for name, agora in agents.items():
            cpu, wall = time.process_time(), time.perf_counter()
            for _ in range(TURNS):
                assert agora.ask("Hi", actor=ACTOR).status == "completed"
            rounds[name].append((time.process_time() - cpu, time.perf_counter() - wall))
    for name, times in rounds.items():
        cpu, wall = (min(column) / TURNS * 1000 for column in zip(*times, strict=True))
        print(f"{name}: {cpu:.2f} ms of CPU and {wall:.2f} ms in all, a turn")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        empty, full = sys.argv[1:] or (f"sqlite:///{folder}/{name}.db" for name in "ab")
        limits = {"actor": WINDOWS, "tenant": WINDOWS}
        cases = {
            "no limits": make_app(empty, {}),
            "eight limits": make_app(empty, limits),
            "eight limits and a million rows": make_app(full, limits),
        }
        fill_ledger(cases["eight limits and a million rows"][0])
        measure({name: agora for name, (_, agora) in cases.items()})
        for app, _ in cases.values():
            get_runtime(app).close()


if __name__ == "__main__":
    main()
