"""What import-linter cannot see: circles, untyped state, private names, and a feature's cost."""

import ast
import re
import shutil
import subprocess
import sys

import grimp
import pytest

from flask_agora.governance.approvals.transitions import MOVES
from flask_agora.store import migrate
from flask_agora.values.state import RunState
from tests.support.manual import ROOT, text_of

PACKAGE = ROOT / "flask_agora"
SOURCE = {str(path.relative_to(PACKAGE)): path.read_text() for path in PACKAGE.rglob("*.py")}
PAGE = text_of("architecture.md")


def files_with(pattern):
    return {name for name, text in SOURCE.items() if re.search(pattern, text)}


def test_no_circle_of_imports_has_more_than_three_files():
    graph = grimp.build_graph("flask_agora", cache_dir=None)
    needs = {module: graph.find_upstream_modules(module) for module in graph.modules}
    circles = [{other for other in needs[each] if each in needs[other]} | {each} for each in needs]
    assert max(map(len, circles)) <= 3


def test_few_modules_are_loose_or_take_the_whole_runtime():
    assert len(list(PACKAGE.glob("*.py"))) <= 8
    assert len(files_with(r"\bRuntime\b")) <= 25


def test_state_is_reached_only_through_its_typed_owner():
    assert files_with(r"\.(state|input)(\[|\.(get|pop|setdefault|update)\(| \|)") == set()
    assert files_with(r"\" (not )?in [\w.]+\.(state|input)\b") == set()


def test_a_key_has_one_owner():
    with pytest.raises(TypeError, match="belongs to Progress already"):

        class Second(RunState):
            finished: bool = False


def test_private_names_of_other_libraries_stand_in_one_module():
    ours = {"_asdict", "_replace", "_make", "_exit"}  # Public, though they look private.
    trees = {name: list(ast.walk(ast.parse(text))) for name, text in SOURCE.items()}
    for node in (node for nodes in trees.values() for node in nodes):
        if isinstance(node, ast.FunctionDef):
            ours.add(node.name)
    users = {
        name
        for name, nodes in trees.items()
        for node in nodes
        if isinstance(node, ast.Attribute) and re.match("_[a-z]", node.attr)
        if node.attr not in ours and ast.unparse(node.value) not in ("self", "cls")
    }
    assert users == {"compat.py"}


def test_the_architecture_page_names_real_files_and_every_move_of_an_approval():
    assert (
        set(re.findall(r"`([\w/]+\.py)`", PAGE)) - {"feature.py", "tests/test_references.py"}
        <= SOURCE.keys()
    )
    drawn = set(re.findall(r"(?m)^ +(\S+) --> (\w+)", PAGE.replace("[*]", "new")))
    assert drawn == MOVES.keys()


HOST = """
import os
import flask
from flask_agora import Actor, Agora
from flask_agora.testing import ScriptedModel, call, use_model

app = flask.Flask("host", instance_path=os.getcwd())
app.config.update(TESTING=True, AGORA_JOKES=1)
agora = Agora(app)
agora.identity_loader(lambda: 7)
use_model(app, ScriptedModel([call("keep_joke", text=text) for text in "ab"] + ["Ha."]))
agora.ask("Keep these", actor=Actor(7))
print(app.test_client().get("/agent/jokes").json["items"])
print(agora.erase(actor=Actor(7)).deleted["jokes"])
"""
MIGRATION = """
import sqlalchemy as sa
from flask_agora.store.tables.base import LongText, record_columns

revision, down_revision = "9999", "{head}"

def upgrade(op):
    op.create_table("agora_jokes", *record_columns(), sa.Column("text", LongText))
"""


def test_the_pages_toy_feature_needs_a_folder_a_line_and_a_migration(tmp_path):
    package = shutil.copytree(PACKAGE, tmp_path / "flask_agora")
    (package / "features/jokes").mkdir()
    (package / "features/jokes/feature.py").write_text(re.search(r"(?s)```py\n(.*?)```", PAGE)[1])
    listed = package / "app/features.py"
    listed.write_text(
        listed.read_text().replace('    "memory",\n', '    "memory",\n    "jokes",\n')
    )
    (package / "store/migrations/versions/9999_jokes.py").write_text(
        MIGRATION.format(head=migrate.HEAD)
    )
    printed = subprocess.check_output([sys.executable, "-c", HOST], cwd=tmp_path, text=True)
    assert printed.splitlines() == ["['a']", "1"]
