"""The app that real processes serve while tests break things.

Its actions append to a file, which stands for a payment provider: unlike a row, a line cannot be
rolled back, so the file shows every execution that ever began. While the file `hold` exists, tools
wait just after that point.
"""

import json
import os
import time
from pathlib import Path

from flask import Flask, has_request_context, request
from flask_sqlalchemy import SQLAlchemy

from flask_agora import Actor, Agora, current_actor, current_call

FOLDER = Path(os.environ["SHOP_FOLDER"])

app = Flask(__name__, instance_path=str(FOLDER))
app.config.update(json.loads(os.environ["SHOP_CONFIG"]))
db = SQLAlchemy(app)
agora = Agora(app)


@app.get("/users")
def count_users():
    """An ordinary page of the host's."""
    return {"count": db.session.scalar(db.text("SELECT count(*) FROM users"))}


@agora.identity_loader
def identify():
    return request.headers.get("X-User")


@agora.actor_loader
def load_actor(name):
    role = db.session.scalar(db.text("SELECT role FROM users WHERE name = :name"), {"name": name})
    if has_request_context() and "X-Slow-Login" in request.headers:
        note(login=name)
    return role and Actor(name, roles=[role])


@agora.governance_authorize
def operators(actor):
    return "admin" in actor.roles


def reach_the_outside(order):
    note(tool=current_call.name, order=order, key=current_call.idempotency_key, by=current_actor.id)


def note(**effect):
    with (FOLDER / "effects").open("a") as file:
        file.write(json.dumps(effect | {"pid": os.getpid()}) + "\n")
    time.sleep(app.config.get("TOOL_SECONDS", 0))
    while (FOLDER / "hold").exists():
        time.sleep(0.02)


def pay(order):
    reach_the_outside(order)
    row = {"id": current_call.idempotency_key}
    db.session.execute(db.text("INSERT INTO payments VALUES (:id)"), row)
    return f"Paid {order}"


@agora.tool
def lookup(order: int) -> str:
    """Look an order up."""
    reach_the_outside(order)
    return f"Found {order}"


@agora.action
def confirm(order: int) -> str:
    """Pay once the requester confirms. The run waits for that."""
    return pay(order)


@agora.action(approver="finance")
def propose(order: int) -> str:
    """Pay once finance approves. A job does it."""
    return pay(order)


@agora.action(approver="finance", idempotent=True)
def notify(order: int) -> str:
    """Send a notice, to a provider that drops repeats of a key."""
    reach_the_outside(order)
    return f"Notified {order}"
