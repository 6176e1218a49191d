"""Starts each server under test on an empty database, and runs workloads against it."""

import asyncio
import shutil
import statistics
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks import load
from tests.support.services import Postgres, Redis, WebServer, free_port

HERE = Path(__file__).resolve().parent
SERVERS = HERE / "servers"
PEERS_VENV = SERVERS / ".venv"
# Peers report home unless told not to.
QUIET = {
    "AGNO_TELEMETRY": "false",
    "ANTHROPIC_OPEN_TELEMETRY": "false",
    "DO_NOT_TRACK": "1",
    "LANGSMITH_TRACING": "false",
    "OTEL_SDK_DISABLED": "true",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}
_TUNING = "--backlog 4096 --log-level error"


@dataclass(frozen=True)
class Contender:
    name: str
    shape: str
    program: str | Path
    arguments: str
    """With ``{port}`` in it."""
    redis: bool = False
    postgres: bool = False


def agora(name: str, *, app: str = "agora_app", workers: int = 1, **services: bool) -> Contender:
    arguments = (
        f"-m gunicorn {app}:app -k gevent -w {workers} -b 127.0.0.1:{{port}} -t 120"
        f" --worker-connections 4000 --keep-alive 120 --no-control-socket {_TUNING}"
    )
    if workers > 1:
        # Else the worker that wakes first accepts all of the clients' few connections.
        arguments += " --reuse-port"
    return Contender(name, "agora", sys.executable, arguments, **services)


def _python_peer(name: str, app: str, shape: str) -> Contender:
    arguments = f"-m uvicorn {app}:app --port {{port}} --no-access-log --timeout-keep-alive 120"
    return Contender(name, shape, PEERS_VENV / "bin/python", f"{arguments} {_TUNING}")


OURS = [agora("flask-agora"), agora("flask-agora, Redis", redis=True)]
PYTHON_PEERS = [
    _python_peer("Pydantic AI", "pydantic_ai_app", "plain"),
    _python_peer("Agno", "agno_app", "agno"),
    _python_peer("LangGraph", "langgraph_app", "plain"),
]


def install_python_peers() -> None:
    if not PEERS_VENV.exists():
        subprocess.run([sys.executable, "-m", "venv", PEERS_VENV], check=True)
    pip = [PEERS_VENV / "bin/python", "-m", "pip", "install", "--quiet", "-r", "requirements.txt"]
    subprocess.run(pip, cwd=SERVERS, check=True)


def node_peers() -> list[Contender]:
    """The Vercel AI SDK, if the Node on the PATH is new enough for it."""
    node = shutil.which("node")
    if not node or int(subprocess.check_output([node, "-v"], text=True)[1:].split(".")[0]) < 22:
        print("Leaving out the Vercel AI SDK, which needs Node 22.", file=sys.stderr)
        return []
    install = ["npm", "install", "--silent", "--no-package-lock", "--ignore-scripts", "--no-audit"]
    subprocess.run([*install, "--no-update-notifier"], cwd=SERVERS, check=True)
    return [Contender("Vercel AI SDK (Node)", "plain", node, "vercel_app.mjs {port}")]


def fake_model() -> WebServer:
    port = free_port()
    return WebServer([sys.executable, HERE / "fake_anthropic.py", "--port", port], port)


@dataclass
class Running:
    contender: Contender
    server: WebServer
    services: list[int]
    """The ids of the processes whose CPU counts beside the server's."""

    def measure(self, workload: str) -> load.Json:
        shape, work = load.SHAPES[self.contender.shape], load.WORKLOADS[workload]
        run = load.measure(self.server.port, shape, work, self.server.pid, self.services)
        result = asyncio.run(run)
        if result["failed"]:
            raise SystemExit(f"{self.contender.name}, {workload}: {result['first_error']}")
        return result


@contextmanager
def running(contender: Contender, model: WebServer) -> Iterator[Running]:
    """Warmed up, so that imports and first connections are not measured."""
    port = free_port()
    command = [contender.program, *contender.arguments.format(port=port).split()]
    server = WebServer(command, port, cwd=SERVERS, env=QUIET)
    server.env |= {"HOME": server.folder, "DB_FILE": server.folder / "bench.db"}
    server.env |= {"ANTHROPIC_API_KEY": "none", "ANTHROPIC_BASE_URL": model.url}
    services = []
    with ExitStack() as stack:
        for wanted, kind, name in (
            (contender.redis, Redis, "REDIS_URL"),
            (contender.postgres, Postgres, "DATABASE_URL"),
        ):
            if wanted:
                service = stack.enter_context(kind())
                server.env[name] = service.url
                services.append(service.pid)
        started = Running(contender, stack.enter_context(server), services)
        started.measure("warm")
        yield started


class Figures:
    """Results by contender and workload. A figure is the median of its rounds."""

    def __init__(self, model: WebServer, rounds: int) -> None:
        self._model, self._rounds = model, rounds
        self._results: dict[tuple[str, str], list[load.Json]] = {}

    def collect(self, contenders: Sequence[Contender], workloads: Sequence[str]) -> None:
        """Contenders take turns, so that a slow minute of the machine's hits them all."""
        for round in range(self._rounds):
            for contender in contenders:
                print(f"Round {round + 1}: {contender.name}", file=sys.stderr)
                with running(contender, self._model) as server:
                    for workload in workloads:
                        found = self._results.setdefault((contender.name, workload), [])
                        found.append(server.measure(workload))

    def get(self, contender: Contender, workload: str, figure: str = "cpu_ms_per_turn") -> float:
        return statistics.median(each[figure] for each in self._results[contender.name, workload])
