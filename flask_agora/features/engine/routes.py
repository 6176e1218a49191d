"""Where an engine finds the app's tools."""

from flask import Response, request

from flask_agora.messages import Json
from flask_agora.routing.answers import Answer, no_body
from flask_agora.routing.bodies import read_json
from flask_agora.routing.responses import json_response
from flask_agora.routing.routes import Routes
from flask_agora.runtime import get_runtime

routes = Routes(when=lambda settings: settings.engine)


@routes.post(
    "/engine/mcp",
    access="public",
    answers={
        200: Answer("A JSON-RPC response.", Json),
        202: no_body("The notification was taken."),
    },
)
def engine_mcp() -> Response:
    """One MCP message from the engine, with the bearer token of one run."""
    from flask_agora.features.engine.tool_server import ToolServer

    runtime, credentials = get_runtime(), request.authorization
    server = runtime.parts.get(ToolServer).server_for((credentials and credentials.token) or "")
    answer, status = server.answer(read_json(runtime.settings.limits), request.headers)
    return Response(status=status) if answer is None else json_response(answer, status)
