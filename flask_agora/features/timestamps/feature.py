"""Tells the model when each message was sent."""

from flask_agora.features import Feature
from flask_agora.features.timestamps.settings import TimestampSettings

feature = Feature(
    __package__,
    settings=TimestampSettings,
    plugins={"plugin:Timestamps": lambda settings, _: settings.timestamps},
)
