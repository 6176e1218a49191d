"""Lets ``AGORA_ENGINE`` take the steps of a turn."""

from flask_agora.features import Feature
from flask_agora.features.engine.routes import routes
from flask_agora.host.settings import Settings

feature = Feature[Settings](
    __package__,
    routes=routes,
    plugins={"plugin:EngineSteps": lambda settings, _: settings.engine},
)
