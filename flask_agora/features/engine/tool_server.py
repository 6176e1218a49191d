"""The app's tools as an engine sees them over MCP.

Nothing runs here. A call has passed the gate and run before the engine may ask for its result,
so a request that is repeated, or made with a leaked token, cannot make anything happen.
"""

from dataclasses import dataclass

from flask_agora.engines.tool_access import is_valid, last_call
from flask_agora.features.mcp.server import Server
from flask_agora.governance.toolset import Toolset, shown
from flask_agora.messages import Json
from flask_agora.runs.active import ActiveRun, ActiveRuns
from flask_agora.store import rows
from flask_agora.store.database import Store
from flask_agora.values.errors import Refusal


@dataclass
class ToolServer:
    store: Store
    runs: ActiveRuns
    toolset: Toolset

    def server_for(self, token: str) -> Server:
        run_id = token.partition(".")[0]
        with self.store.read() as connection:
            record = rows.runs.get(connection, run_id) if run_id.isalnum() else None
            thread = record and rows.threads.get(connection, record.thread_id)
        if not (record and thread and is_valid(token, record)):
            raise Refusal(401, "invalid_token", "This token belongs to no run in progress.")
        run = self.runs.of(record, thread)
        return Server(lambda: self._listed(run), lambda name, _: _result(run, name))

    def _listed(self, run: ActiveRun) -> list[Json]:
        return [
            {
                "name": tool.name,
                "description": tool.description,
                "inputSchema": tool.arguments.schema,
            }
            for tool in shown(self.toolset.permitted(run))
        ]


def _result(run: ActiveRun, name: str) -> Json:
    text, failed = "Not run: the app has not been asked about this call.", True
    match last_call(run.messages):
        case (call, result) if call["name"] == name:
            text, failed = result["text"], result["error"]
    return {"content": [{"type": "text", "text": text}], "isError": failed}
