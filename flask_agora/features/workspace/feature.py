"""A sandboxed folder for each thread."""

from flask_agora.features import Feature
from flask_agora.features.workspace.routes import routes
from flask_agora.features.workspace.settings import WorkspaceSettings

feature = Feature(
    __package__,
    settings=WorkspaceSettings,
    routes=routes,
    plugins={"plugin:Workspace": lambda settings, _: settings.workspace},
)
