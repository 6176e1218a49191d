"""What a client says that it can draw."""

from flask_agora.messages import Json
from flask_agora.values.state import RunInput


class ClientUi(RunInput):
    ui_capabilities: Json | None = None
