"""The real OpenCode server, with a home of its own and a model on loopback."""

import json

from tests.support.processes import ROOT, Process, free_port, program

PASSWORD = "test-password"
SWITCHED_OFF = (
    *("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS"),
    *("CLAUDE_CODE", "EXTERNAL_SKILLS", "PROJECT_CONFIG", "EMBEDDED_WEB_UI"),
)


class OpenCodeServer(Process):
    """Do not let it use its grep, glob or skill tools: they download ripgrep if it is missing."""

    def __init__(self, model_url):
        # npm installs the program for this platform as a dependency of opencode-ai.
        binary = program("opencode", *sorted(ROOT.glob("node_modules/opencode-*-*/bin")))
        super().__init__()
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        self._skip_plugin_download()
        variables = {
            "PATH": "/usr/bin:/bin",
            "HOME": self.folder,
            "OPENCODE_CONFIG_CONTENT": json.dumps(configuration(model_url)),
            "OPENCODE_SERVER_PASSWORD": PASSWORD,
            "OPENCODE_PURE": 1,
            "npm_config_offline": "true",
            **{f"OPENCODE_DISABLE_{name}": 1 for name in SWITCHED_OFF},
        }
        # It inherits nothing, so no key or telemetry endpoint of the developer's reaches it.
        self.command = [
            *("env", "-i", *(f"{name}={value}" for name, value in variables.items())),
            *(binary, "serve", "--hostname", "127.0.0.1", "--port", port),
        ]

    def is_ready(self):
        return "listening on" in self.current_log

    def _skip_plugin_download(self):
        """OpenCode installs its plugin package at start, unless a lock file already lists it."""
        folder = self.folder / ".config" / "opencode"
        (folder / "node_modules").mkdir(parents=True)
        lock = {"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}
        (folder / "package-lock.json").write_text(json.dumps(lock))


def configuration(model_url):
    return {
        "autoupdate": False,
        "share": "disabled",
        "snapshot": False,
        "lsp": False,
        "formatter": False,
        "experimental": {"openTelemetry": False, "continue_loop_on_deny": True},
        "enabled_providers": ["anthropic"],
        "model": "anthropic/claude-sonnet-4-5",
        "provider": {"anthropic": {"options": {"baseURL": f"{model_url}/v1", "apiKey": "test"}}},
    }
