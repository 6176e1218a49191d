import pytest

from flask_agora.features.workspace.bubblewrap import Bubblewrap
from flask_agora.features.workspace.folder import Folder
from flask_agora.features.workspace.settings import WorkspaceOptions
from flask_agora.features.workspace.tools import WorkspaceTools


@pytest.fixture
def make_tools(tmp_path):
    def make(thread="first", sandbox=None, cancelled=lambda: False, **limits):
        settings = WorkspaceOptions(limits=limits)
        folder = Folder(tmp_path / "workspaces", thread, settings.limits)
        return WorkspaceTools(
            settings, sandbox or Bubblewrap(), lambda: folder, lambda: cancelled, lambda files: None
        )

    return make


@pytest.fixture
def tools(make_tools):
    return make_tools()


@pytest.fixture
def folder(tools):
    return tools.folder()


@pytest.fixture
def secret(tmp_path):
    path = tmp_path / "host" / "secret.txt"
    path.parent.mkdir()
    path.write_text("swordfish")
    return path
