"""The model reads JSON with names, or an error that names the type: never a repr."""

import dataclasses
import json
from datetime import date
from decimal import Decimal
from typing import Any

import pytest
import sqlalchemy as sa
from flask import jsonify, make_response, redirect
from flask_babel import LazyString
from pydantic import BaseModel
from sqlalchemy.orm import DeclarativeBase, Mapped, MappedAsDataclass, mapped_column
from werkzeug.local import LocalProxy

from flask_agora import NOBODY
from flask_agora.testing import call

ROW, ROWS = {"id": 1, "balance": 100}, [{"id": 1, "balance": 100}, {"id": 2, "balance": 100}]


class Base(MappedAsDataclass, DeclarativeBase):
    pass


class Account(Base):
    __tablename__ = "accounts"
    id: Mapped[int] = mapped_column(primary_key=True)
    password_hash: Mapped[str] = "hunter2"


class Reply(BaseModel):
    found: Any


@dataclasses.dataclass
class Found:
    found: Any


def rows(shop):
    return shop.db.session.execute(sa.text("SELECT id, balance FROM orders ORDER BY id"))


def order(shop):
    return shop.db.session.get(shop.Order, 1)


READABLE = {
    "jsonify": (lambda shop: jsonify(ROW), ROW),
    "jsonify with a status": (lambda shop: (jsonify(ROW), 201), ROW),
    "a page": (lambda shop: [make_response("Hi")], ["Hi"]),
    "a row": (lambda shop: rows(shop).first(), ROW),
    "rows": (lambda shop: rows(shop).all(), ROWS),
    "a result": (rows, ROWS),
    "mappings": (lambda shop: {"rows": rows(shop).mappings().all()}, {"rows": ROWS}),
    "scalars": (lambda shop: rows(shop).scalars(), [1, 2]),
    "a query": (lambda shop: shop.db.session.query(shop.Order.id, shop.Order.balance), ROWS),
    "a generator": (lambda shop: (row for row in rows(shop)), ROWS),
    "values": (
        lambda shop: Found({date(2030, 1, 2): (Decimal("1.50"), LazyString(lambda: "Hi"), {2, 1})}),
        {"found": {"2030-01-02": ["1.50", "Hi", [1, 2]]}},
    ),
    "a row in a dataclass": (lambda shop: Found(rows(shop).first()), {"found": ROW}),
    "a row in a model": (lambda shop: Reply(found=rows(shop).all()), {"found": ROWS}),
}
UNREADABLE = {
    "a record": (order, "ORM record Order"),
    "a proxy": (lambda shop: LocalProxy(lambda: order(shop)), "ORM record Order"),
    "a query": (lambda shop: shop.Order.query, "ORM record Order"),
    "a page of them": (lambda shop: shop.db.paginate(sa.select(shop.Order)), "ORM record Order"),
    "nested": (lambda shop: {"orders": [Reply(found=order(shop))]}, "ORM record Order"),
    "a dataclass record": (lambda shop: [Account(1)], "ORM record Account"),
    "one in a model": (lambda shop: Reply(found=[Account(1)]), "ORM record Account"),
    "a statement": (lambda shop: sa.select(shop.Order), "Select"),
    "an object": (lambda shop: {"it": object()}, "object"),
    "a method": (lambda shop: shop.pay, "method"),
    "a redirect": (lambda shop: redirect("/"), "redirect"),
    "binary data": (lambda shop: b"\xff\xd8", "bytes"),
}


@pytest.mark.parametrize(("make", "expected"), READABLE.values(), ids=READABLE)
def test_what_flask_code_returns_is_read_as_json_with_names(shop, make, expected):
    shop.agora.tool(name="read")(lambda: make(shop))
    shop.send(call("read"))
    assert json.loads(shop.told[0]) == expected


@pytest.mark.parametrize(("make", "named"), UNREADABLE.values(), ids=UNREADABLE)
def test_what_has_no_json_form_is_named_and_an_action_is_still_done(shop, make, named):
    shop.agora.tool(name="read")(lambda: make(shop))
    shop.agora.action(name="act", approver=NOBODY)(lambda: shop.pay() or make(shop))
    result = shop.send([call("read"), call("act")])
    read, act = (m for m in shop.user().messages(result["threadId"]) if m["role"] == "tool")
    assert (read["metadata"]["status"], act["metadata"]["status"]) == ("failed", "succeeded")
    for text in shop.told:
        assert named in text
        assert "Return" in text
        assert "hunter2" not in text
