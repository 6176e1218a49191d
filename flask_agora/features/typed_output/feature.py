"""Typed results of ``agora.ask``."""

from flask_agora.features import Feature, always
from flask_agora.host.settings import Settings

feature = Feature[Settings](
    __package__,
    plugins={"plugin:TypedOutput": always},
)
