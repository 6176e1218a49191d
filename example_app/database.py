"""The shop's own tables. Nothing here knows about the assistant."""

from datetime import date
from decimal import Decimal

from flask_login import UserMixin
from flask_sqlalchemy import SQLAlchemy
from sqlalchemy import ForeignKey, String, select, update
from sqlalchemy.orm import Mapped, mapped_column, relationship

db = SQLAlchemy()


def dollars(cents: int) -> Decimal:
    return Decimal(cents).scaleb(-2)


class Shop(db.Model):
    id: Mapped[str] = mapped_column(String(40), primary_key=True)
    name: Mapped[str] = mapped_column(String(80))


class User(UserMixin, db.Model):
    id: Mapped[int] = mapped_column(primary_key=True)
    email: Mapped[str] = mapped_column(String(120), unique=True)
    password_hash: Mapped[str] = mapped_column(String(255))
    name: Mapped[str] = mapped_column(String(80))
    role: Mapped[str] = mapped_column(String(20))
    shop_id: Mapped[str] = mapped_column(ForeignKey("shop.id"))
    shop: Mapped[Shop] = relationship()


class Order(db.Model):
    number: Mapped[int] = mapped_column(primary_key=True)
    customer_id: Mapped[int] = mapped_column(ForeignKey("user.id"))
    customer: Mapped[User] = relationship()
    item: Mapped[str] = mapped_column(String(120))
    placed_on: Mapped[date]
    status: Mapped[str] = mapped_column(String(20))
    total_cents: Mapped[int]
    refunded_cents: Mapped[int] = mapped_column(default=0)
    refunds: Mapped[list["Refund"]] = relationship(order_by="Refund.id")

    @classmethod
    def visible_to(cls, user: User):
        """A customer's own orders; for staff, all of their shop's."""
        mine = User.id == user.id if user.role == "customer" else User.shop_id == user.shop_id
        return select(cls).join(cls.customer).where(mine).order_by(cls.number.desc())

    @property
    def refundable_cents(self) -> int:
        return self.total_cents - self.refunded_cents

    def summary(self) -> dict:
        return {
            "number": self.number,
            "item": self.item,
            "placed_on": self.placed_on,
            "status": self.status,
            "total": dollars(self.total_cents),
            "refundable": dollars(self.refundable_cents),
        }

    def refund(self, cents: int) -> bool:
        """False if less than that is left. Two refunds at once cannot overdraw the order."""
        paid = db.session.execute(
            update(Order)
            .where(Order.number == self.number, Order.refunded_cents + cents <= Order.total_cents)
            .values(refunded_cents=Order.refunded_cents + cents)
        ).rowcount
        if paid:
            db.session.add(Refund(order_number=self.number, cents=cents))
        return bool(paid)


class Refund(db.Model):
    id: Mapped[int] = mapped_column(primary_key=True)
    order_number: Mapped[int] = mapped_column(ForeignKey("order.number"))
    cents: Mapped[int]
