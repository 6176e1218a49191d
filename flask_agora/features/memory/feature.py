"""Facts that outlast a thread."""

from flask_agora.features import Feature
from flask_agora.features.memory.routes import routes
from flask_agora.features.memory.settings import MemorySettings
from flask_agora.features.memory.tables import memories

feature = Feature(
    __package__,
    settings=MemorySettings,
    tables=[memories],
    routes=routes,
    plugins={"plugin:MemoryPlugin": lambda settings, _: settings.memory},
)
