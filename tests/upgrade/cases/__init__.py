"""What the release leaves behind. A subclass of `Case` in one of these modules is a new test."""

from tests.upgrade.cases import agents, approvals, interrupted, knowledge, threads  # noqa: F401
from tests.upgrade.cases.case import Case

CASES = {case.__name__: case for case in Case.__subclasses__()}
