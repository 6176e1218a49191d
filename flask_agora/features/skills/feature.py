"""Procedures that the model loads when it needs them."""

from flask_agora.features import Feature
from flask_agora.features.skills.routes import routes
from flask_agora.features.skills.settings import SkillSettings

feature = Feature(
    __package__,
    settings=SkillSettings,
    routes=routes,
    plugins={
        "plugin:Skills": lambda settings, declared: (
            settings.skills.folders or "skill_provider" in declared.callbacks
        )
    },
)
