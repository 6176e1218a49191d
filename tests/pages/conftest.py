import pytest

from tests.pages.browsing import Site
from tests.support.model_server import Hold


@pytest.fixture
def site(live, browser):
    with Site(live, browser) as site:
        yield site


@pytest.fixture
def hold():
    hold = Hold()
    yield hold
    hold.release()
