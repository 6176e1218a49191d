"""Follows the tutorial as a reader does: its blocks become files in an empty folder."""

import os
import subprocess
import sys

from tests.support.services import ROOT
from tests.test_docs import tokens


def test_the_tutorials_app_passes_the_tutorials_test(tmp_path):
    fences = [each for each in tokens(ROOT / "docs/tutorial.md") if each.type == "fence"]
    for name, language in (("app.py", "python"), ("test_app.py", "py")):
        blocks = [fence.content for fence in fences if fence.info == language]
        (tmp_path / name).write_text("\n\n".join(blocks))

    # A reader has none of this project's pytest plugins.
    env = os.environ | {"PYTHONPATH": str(ROOT), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(
        [sys.executable, "-m", "pytest"], cwd=tmp_path, env=env, capture_output=True, text=True
    )

    assert done.returncode == 0, done.stdout + done.stderr
    assert "1 passed" in done.stdout
