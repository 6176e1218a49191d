"""Puts the templates, the static files and the pinned htmx into the distributions."""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

HTMX = "static/vendor/htmx.min.js"


class AssetsHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        if not has_pinned_htmx(root):
            copy_htmx_from_npm(root)

        if self.target_name == "sdist":
            build_data["force_include"][HTMX] = HTMX
        elif version != "editable":  # An editable install reads them from the checkout.
            for folder in ("templates", "static"):
                build_data["force_include"][folder] = f"flask_agora/{folder}"


def has_pinned_htmx(root: Path) -> bool:
    """True in an sdist, which therefore builds without Node."""
    pinned = json.loads((root / "package.json").read_bytes())["dependencies"]["htmx.org"]
    copy = root / HTMX
    return copy.exists() and f'version:"{pinned}"'.encode() in copy.read_bytes()


def copy_htmx_from_npm(root: Path) -> None:
    npm = shutil.which("npm")
    if npm is None:
        raise RuntimeError(
            "Building flask-agora from a checkout needs npm, to fetch htmx. "
            "Install Node.js, or install from a wheel or an sdist, which carry htmx."
        )
    # `npm ci` checks the lock file's hash, and empties node_modules: hence a folder of its own.
    with tempfile.TemporaryDirectory() as folder:
        for name in ("package.json", "package-lock.json"):
            shutil.copy(root / name, folder)
        subprocess.run([npm, "ci", "--omit=dev", "--ignore-scripts"], cwd=folder, check=True)
        (root / HTMX).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(Path(folder, "node_modules/htmx.org/dist/htmx.min.js"), root / HTMX)
