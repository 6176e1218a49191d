"""All that the shop writes to get its assistant."""

from decimal import Decimal
from typing import Annotated

from flask_login import current_user
from pydantic import Field

from example_app.database import Order, User, db, dollars
from flask_agora import Actor, Agora, ToolError

Amount = Annotated[Decimal, Field(gt=0, max_digits=8, decimal_places=2)]
OrderNumber = Annotated[int, Field(ge=1, le=999_999)]

agora = Agora(instructions="You help the customers of a shop with their orders. Be brief.")


@agora.actor_loader
def load_actor(user_id: str) -> Actor | None:
    user = db.session.get(User, int(user_id))
    return user and Actor(user.id, name=user.name, roles=[user.role], tenant=user.shop_id)


@agora.governance_authorize
def staff_only(actor: Actor) -> bool:
    return actor.has_any(["finance", "admin"])


def own_order(number: int) -> Order:
    """In a tool, ``current_user`` is the person who asked, in whichever process it runs."""
    order = db.session.scalar(Order.visible_to(current_user).where(Order.number == number))
    if order is None:
        raise ToolError(f"There is no order {number} on this account.")
    return order


@agora.tool
def list_orders() -> list[dict]:
    """List the customer's orders, the newest first."""
    return [order.summary() for order in db.session.scalars(Order.visible_to(current_user))]


@agora.tool
def find_order(number: OrderNumber) -> dict:
    """Look up one of the customer's orders."""
    return own_order(number).summary()


@agora.action(roles=["customer"], approver="finance")
def refund(number: OrderNumber, amount: Amount) -> str:
    """Refund part or all of an order.

    Args:
        number: The order's number.
        amount: In US dollars.
    """
    order = own_order(number)
    if not order.refund(int(amount * 100)):
        raise ToolError(f"Only ${dollars(order.refundable_cents)} of order {number} is refundable.")
    return f"Refunded ${amount:.2f} for order {number}."


@agora.action(roles=["customer"])
def cancel_order(number: OrderNumber) -> str:
    """Cancel an order that has not been shipped. The customer is asked to confirm."""
    order = own_order(number)
    if order.status != "processing":
        raise ToolError(f"Order {number} is {order.status}, so it cannot be cancelled.")
    order.status = "cancelled"
    return f"Order {number} is cancelled."
