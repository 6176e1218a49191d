from tests.governance.conftest import desk, later, make_desk, mode  # noqa: F401
