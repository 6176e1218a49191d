"""The programs that serve an app: gunicorn, an RQ worker and nginx."""

import sys
from importlib.metadata import version

import httpx2
from packaging.version import Version

from tests.support.processes import Process, free_port, is_listening, program
from tests.support.web import Client

# Newer gunicorns would all open the same one, in the user's home.
_NO_CONTROL_SOCKET = (
    ["--no-control-socket"] if Version(version("gunicorn")).release >= (25, 1) else []
)


class WebServer(Process):
    """A program that answers HTTP on `port`, at `url`."""

    def __init__(self, command, port, **options):
        super().__init__(command, **options)
        self.port = port
        self.url = f"http://127.0.0.1:{port}"

    def is_ready(self):
        # The port opens before the app has loaded, so only an answer shows that it serves.
        try:
            with self.client(timeout=2) as client:
                client.get("/is-anybody-there")
        except httpx2.TransportError:
            return False
        return True

    def client(self, **options):
        return Client(self.url, **options)


class Gunicorn(WebServer):
    """Serves `app` ("module:name") with gevent workers. `children()` gives the workers' ids."""

    def __init__(self, app, *arguments, workers=1, worker_class="gevent", **options):
        port = free_port()
        command = [
            *(sys.executable, "-m", "gunicorn", *_NO_CONTROL_SOCKET),
            *("--bind", f"127.0.0.1:{port}", "--workers", workers),
            *("--worker-class", worker_class, "--timeout", 120, *arguments, app),
        ]
        super().__init__(command, port, **options)


class RqWorker(Process):
    """A bare `rq worker`, which finds `app` ("module:name") through FLASK_APP."""

    def __init__(self, app, redis_url, *arguments, env=None, cwd=None):
        command = [sys.executable, "-m", "rq.cli", "worker", "--url", redis_url, *arguments]
        super().__init__(command, env={"FLASK_APP": app, **(env or {})}, cwd=cwd)

    def is_ready(self):
        return "Listening on" in self.current_log


_NGINX_CONFIG = """
daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
    access_log off;
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi;
    scgi_temp_path scgi;
    server {{
        listen 127.0.0.1:{port};
        location / {{
            proxy_pass {upstream};
            {directives}
        }}
    }}
}}
"""


class Nginx(WebServer):
    """A reverse proxy for the URL `upstream`, with nginx's defaults but for `directives`."""

    def __init__(self, upstream, directives=""):
        nginx = program("nginx")
        super().__init__([], free_port())
        config = self.folder / "nginx.conf"
        config.write_text(
            _NGINX_CONFIG.format(port=self.port, upstream=upstream, directives=directives)
        )
        self.command = [nginx, "-p", self.folder, "-c", config, "-e", "stderr"]

    def is_ready(self):
        return is_listening(self.port)
