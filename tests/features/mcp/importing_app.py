"""An app for real servers and workers, with the MCP servers that the environment names."""

import json
import os

from flask import Flask, request

from flask_agora import Actor, Agora

app = Flask(__name__)
app.config.update(json.loads(os.environ["CONFIG"]))
agora = Agora(app)
agora.identity_loader(lambda: request.headers.get("X-User"))
agora.actor_loader(lambda id: Actor(id, roles=[id]))
