"""Keeps secrets, personal data and hostile text from the model, the client and the store."""

from flask_agora.features import Feature
from flask_agora.features.guardrails.settings import GuardrailSettings
from flask_agora.features.guardrails.tables import redactions

feature = Feature(
    __package__,
    settings=GuardrailSettings,
    tables=[redactions],
    plugins={"plugin:Guardrails": lambda settings, _: settings.guardrails},
)
