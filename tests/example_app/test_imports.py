"""People copy the example, so it may import only what the manual documents."""

import ast
import re

import pytest

from tests.support.manual import ROOT, code_in, spans, tables, text_of


def documented_names():
    """For each module in the index, the code words in its row and on the pages that it links to."""
    [rows] = tables("python.md", "From")
    found = {}
    for modules, names in rows:
        linked = [text_of(page) for page in re.findall(r"\]\(([\w-]+\.md)", names)]
        words = set(re.findall(r"\w+", " ".join(map(code_in, [names, *linked]))))
        found |= dict.fromkeys(spans(modules), words)
    return found


DOCUMENTED = documented_names()


def undocumented_imports(source):
    found = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            found += [each.name for each in node.names if each.name not in DOCUMENTED]
        elif isinstance(node, ast.ImportFrom):
            known = DOCUMENTED.get(node.module, ())
            found += [f"{node.module}.{each.name}" for each in node.names if each.name not in known]
    return [name for name in found if name.startswith("flask_agora")]


@pytest.mark.parametrize("path", sorted(ROOT.glob("example_app/**/*.py")), ids=lambda p: p.name)
def test_the_example_imports_only_documented_names(path):
    assert undocumented_imports(path.read_text()) == []


@pytest.mark.parametrize(
    "line",
    [
        "from flask_agora.providers.base import Reply",
        "from flask_agora.messages import clean_all",
        "import flask_agora.values.cost",
    ],
)
def test_a_private_module_or_name_is_noticed(line):
    assert undocumented_imports(line)
