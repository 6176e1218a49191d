"""Features add tools and hooks to the loop, which imports none of them.

Each is a plugin class that takes the runtime. One that is off is never imported.
"""

from collections.abc import Callable
from pkgutil import resolve_name

from flask_agora.config import Settings
from flask_agora.declarations import Declarations
from flask_agora.runs.runtime import Runtime

IsOn = Callable[[Settings, Declarations], object]

# The order here is the order of their hooks, unless a class sets `priority`.
FEATURES: dict[str, IsOn] = {
    "engine:EngineSteps": lambda settings, _: settings.engine,
    "attachments.plugin:Attachments": lambda settings, declared: True,
    "retrieval.plugin:Retrieval": lambda settings, declared: True,
    "compaction:Compactor": lambda settings, _: settings.compaction and not settings.engine,
    "timestamps:Timestamps": lambda settings, _: settings.timestamps,
    "memory:MemoryFeature": lambda settings, _: settings.memory,
    "skills:Skills": lambda settings, declared: (
        settings.skills.folders or "skill_provider" in declared.callbacks
    ),
    "workspace.plugin:Workspace": lambda settings, _: settings.workspace,
    "processors:Processors": lambda _, declared: (
        declared.callbacks.keys() & {"context_provider", "input_processor", "output_processor"}
    ),
    "guardrails:Guardrails": lambda settings, _: settings.guardrails,
    "delegation:Delegation": lambda _, declared: any(
        a.sub_agents for a in declared.agents.values()
    ),
    "questions:Questions": lambda _, declared: any(
        a.ask or a.intake for a in declared.agents.values()
    ),
    "mcp.imported:ImportedTools": lambda settings, _: settings.mcp_servers,
    "direct_calls:DirectCalls": lambda settings, _: settings.mcp_server,
    "genui.feature:GenerativeUi": lambda settings, declared: (
        settings.genui or declared.callbacks["present"]
    ),
    "rollups:Rollups": lambda _, declared: "governance_authorize" in declared.callback,
    "pruning:Schedule": lambda *_: True,
    "telemetry:Telemetry": lambda settings, _: settings.telemetry,
    "output:TypedOutput": lambda *_: True,
}


def install(runtime: Runtime) -> None:
    """Add the features that are on, as ``runtime.features[<module name>]``."""
    for path, is_on in FEATURES.items():
        name = path.partition(":")[0].partition(".")[0]
        if name not in runtime.features and is_on(runtime.settings, runtime.declarations):
            runtime.features[name] = resolve_name(f"{__name__}.{path}")(runtime)
    runtime.load_hooks()


def tool_names(runtime: Runtime) -> frozenset[str]:
    """The tools that features add, which an agent's list may name."""
    features = runtime.features.values()
    return frozenset(name for feature in features for name in getattr(feature, "tool_names", ()))
