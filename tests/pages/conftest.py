import pytest

from tests.pages.browsing import Site


@pytest.fixture
def site(live, browser):
    with Site(live, browser) as site:
        yield site
