"""Prints pip constraints that hold each dependency, of the extras too, at its declared floor."""

import itertools
import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
floors = {}
for line in itertools.chain(project["dependencies"], *project["optional-dependencies"].values()):
    name, floor = re.fullmatch(r"([\w-]+)(?:\[.+\])?(?:>=([\d.]+))?", line).groups()
    if floor:
        print(f"{name}=={floor}")
    elif name not in floors and name != project["name"]:
        raise SystemExit(f"{name} has no floor in pyproject.toml.")
    floors[name] = floor
