"""The host's context providers, input processors and output processors."""

from flask_agora.features import Feature
from flask_agora.host.settings import Settings

feature = Feature[Settings](
    __package__,
    plugins={
        "plugin:Processors": lambda _, declared: (
            declared.callbacks.keys() & {"context_provider", "input_processor", "output_processor"}
        )
    },
)
