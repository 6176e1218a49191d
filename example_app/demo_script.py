"""What the offline demo model says: each function answers with text, or with a tool call."""

import json
import re
from decimal import Decimal

from flask_agora.messages import Part, call_part, new_id
from flask_agora.providers.base import ModelRequest

HELP = """I am an offline demo model, and I only know a few requests. Try:

- **Show my orders**
- **Refund my order**, or part of it: *Refund $10 of order 1003*
- **Cancel my order**"""


class Turn:
    """The user's last message, and the results of the calls made since."""

    def __init__(self, request: ModelRequest) -> None:
        start = max(i for i, message in enumerate(request.messages) if message.role == "user")
        parts = [part for message in request.messages[start:] for part in message.parts]
        names = {part["id"]: part["name"] for part in parts if part["type"] == "call"}
        self.text = request.messages[start].text
        self.tools = {tool.name for tool in request.tools}
        self.results = {names[part["call_id"]]: part for part in parts if "call_id" in part}

    def result(self, tool: str) -> str | None:
        return self.results[tool]["text"] if tool in self.results else None

    @property
    def order_number(self) -> int | None:
        found = re.search(r"(?<![$\d.])\b\d{4}\b(?!\.\d| ?(?:usd|dollars))", self.text, re.I)
        return found and int(found[0])

    @property
    def amount(self) -> str | None:
        number = r"(\d[\d,]{0,9}(?:\.\d+)?)"
        found = re.search(rf"\$ ?{number}|\b{number} ?(?:usd|dollars)", self.text, re.I)
        return found and (found[1] or found[2]).replace(",", "")


def call(tool: str, **arguments: object) -> Part:
    return call_part(f"call_{new_id()}", tool, arguments)


def respond(turn: Turn) -> str | Part:
    for result in turn.results.values():
        if result["error"]:
            return f"That did not go through. {result['text']}"
    for pattern, answer in TOPICS:
        if re.search(pattern, turn.text, re.I):
            said = answer(turn)
            if isinstance(said, str) or said["name"] in turn.tools:
                return said
            return "I cannot do that for this account."
    return HELP


def show_orders(turn: Turn) -> str | Part:
    if turn.order_number:
        if not (found := turn.result("find_order")):
            return call("find_order", number=turn.order_number)
        return "Order **{number}** ({item}, ${total}) is {status}.".format(**json.loads(found))
    if not (found := turn.result("list_orders")):
        return call("list_orders")
    rows = ["| {number} | {item} | {status} | ${total} |".format(**o) for o in json.loads(found)]
    header = ["| Order | Item | Status | Total |", "|---|---|---|--:|"]
    return "\n".join(["Here are your orders.", "", *header, *rows])


def refund(turn: Turn) -> str | Part:
    if not (number := turn.order_number):
        return "Which order is it? Say, for example: *Refund order 1003*."
    if not (found := turn.result("find_order")):
        return call("find_order", number=number)
    left = json.loads(found)["refundable"]
    amount = turn.amount or left
    if not 0 < Decimal(amount) <= Decimal(left):
        return f"${left} of order {number} is left to refund."
    if not (result := turn.result("refund")):
        return call("refund", number=number, amount=amount)
    if "pending" in result:
        return f"I have asked finance to approve **${amount}**. The outcome will appear here."
    return result


def cancel(turn: Turn) -> str | Part:
    if not (number := turn.order_number):
        return "Which order is it? Say, for example: *Cancel order 1004*."
    return turn.result("cancel_order") or call("cancel_order", number=number)


TOPICS = [
    (r"refund|money back", refund),
    (r"cancel", cancel),
    (r"order", show_orders),
]
