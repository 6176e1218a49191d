"""Export, erasure and retention."""

from flask_agora.features import Feature, always
from flask_agora.features.data_rights.settings import RetentionSettings

feature = Feature(
    __package__,
    settings=RetentionSettings,
    plugins={"schedule:Schedule": always},
    commands={"erase": "commands:erase", "export": "commands:export", "prune": "commands:prune"},
)
