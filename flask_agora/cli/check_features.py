"""Checks of what the app leaves out without failing: late settings and unusable skills."""

from collections.abc import Iterator

from flask_agora.cli.findings import CheckResult, fail, ok, warn
from flask_agora.features.skills.plugin import Skills
from flask_agora.runtime import Runtime
from flask_agora.values.actors import Actor


def settings(runtime: Runtime) -> Iterator[CheckResult]:
    for key in runtime.app.extensions["agora"].late_settings.names():
        yield warn(
            f"{key} was set after init_app, so it has no effect.",
            "Set it before Agora(app) or init_app(app).",
        )


def skills(runtime: Runtime) -> Iterator[CheckResult]:
    """Must run after the check of the tools, which installs the features."""
    if (feature := runtime.plugin(Skills)) is None:
        return
    problems = feature.problems(Actor("0"))
    yield from map(fail, problems)
    if not problems:
        yield ok("No skill is left out.")
