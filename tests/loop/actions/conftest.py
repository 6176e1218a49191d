"""A host with orders in its own database, and code that is as careless as real code."""

import pytest

from tests.governance.conftest import Desk, desk, later, make_desk, mode  # noqa: F401


class Shop(Desk):
    def __init__(self, host):
        super().__init__(host)
        self.app, self.db = host.app, host.db
        db = host.db

        class Order(db.Model):
            __tablename__ = "orders"
            id = db.Column(db.Integer, primary_key=True)
            balance = db.Column(db.Integer, default=100)
            password_hash = db.Column(db.String(40), default="hunter2")

        class Payment(db.Model):
            id = db.Column(db.Integer, primary_key=True)
            amount = db.Column(db.Integer)

        self.Order, self.Payment = Order, Payment
        with self.app.app_context():
            db.create_all(bind_key=None)
            if not db.session.get(Order, 1):
                db.session.add_all([Order(id=1), Order(id=2)])
                db.session.commit()

    def pay(self, amount=40):
        """A helper that commits."""
        self.db.session.add(self.Payment(amount=amount))
        self.db.session.commit()

    def balance(self, id=1):
        return self.db.session.get(self.Order, id).balance

    def set_balance(self, balance):
        self.sql(f"UPDATE orders SET balance = {balance} WHERE id = 1")

    def sql(self, statement):
        with self.app.app_context(), self.db.engine.begin() as connection:
            result = connection.exec_driver_sql(statement)
            return result.all() if result.returns_rows else None

    @property
    def paid(self):
        return [amount for (amount,) in self.sql("SELECT amount FROM payment ORDER BY id")]

    def call(self, step, **options):
        """The approval of this one call, as it stands after the turn."""
        [approval] = self.send(step, **options)["approvals"]
        return approval


@pytest.fixture
def make_shop(make_host):
    return lambda **config: Shop(make_host(**config))


@pytest.fixture
def shop(make_shop):
    return make_shop()


@pytest.fixture
def any_shop(make_shop, database_url):
    """On each kind of database in turn."""
    return make_shop(SQLALCHEMY_DATABASE_URI=database_url)
