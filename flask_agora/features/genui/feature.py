"""Generative UI: components that the model shows, and that present results."""

from flask_agora.features import Feature
from flask_agora.features.genui.routes import routes
from flask_agora.features.genui.settings import GenuiSettings

feature = Feature(
    __package__,
    settings=GenuiSettings,
    routes=routes,
    plugins={
        "plugin:GenerativeUi": lambda settings, declared: (
            settings.genui or declared.callbacks["present"]
        )
    },
)
