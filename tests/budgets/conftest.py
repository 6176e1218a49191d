import time
from datetime import datetime

import pytest


@pytest.fixture
def clock(monkeypatch):
    """`clock("2027-01-31T23:59:59Z")` stops the wall clock there."""

    def set_to(moment):
        monkeypatch.setattr(time, "time", datetime.fromisoformat(moment).timestamp)

    return set_to
