"""MCP over streamable HTTP."""

import contextlib
import json
import time
import weakref
from collections.abc import Callable, Iterator

import httpx2

from flask_agora.features.mcp.protocol import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    MAX_MESSAGE_BYTES,
    McpError,
    Refused,
    TimedOut,
    Unanswered,
    Unsent,
)
from flask_agora.features.mcp.settings import McpServer
from flask_agora.messages import Json

_NEVER_SENT = (
    httpx2.ConnectError,
    httpx2.ConnectTimeout,
    httpx2.PoolTimeout,
    httpx2.LocalProtocolError,
    httpx2.ProxyError,
    httpx2.TooManyRedirects,
)


class HttpTransport:
    """One session with a server, shared by concurrent requests."""

    def __init__(self, settings: McpServer, serve: Callable[[Json], Json | None]) -> None:
        self._settings = settings
        self._serve = serve
        self._session: dict[str, str] = {}
        self._http = httpx2.Client(
            headers={"Accept": "application/json, text/event-stream"},
            follow_redirects=True,
            event_hooks={"response": [_check_redirect]},
        )
        weakref.finalize(self, self._http.close)

    def send(self, message: Json, deadline: float, headers: dict[str, str]) -> Json | None:
        """Send a message, and return the answer if it is a request."""
        is_request = "id" in message and "method" in message
        with self._open("POST", deadline, headers, message) as response:
            if session := response.headers.get("Mcp-Session-Id"):
                self._session = {"Mcp-Session-Id": session}
            if not response.is_success:
                return self._refusal(response)
            if not is_request:
                return None
            if "text/event-stream" in response.headers.get("Content-Type", ""):
                return self._follow(response, message["id"], deadline, headers)
            return _parse(response.read())

    def close(self) -> None:
        """End the session. Requests under way keep their connections until they finish."""
        if self._session:
            with contextlib.suppress(McpError), self._open("DELETE", time.monotonic() + 1, {}):
                pass

    @contextlib.contextmanager
    def _open(
        self, method: str, deadline: float, headers: dict[str, str], message: Json | None = None
    ) -> Iterator[httpx2.Response]:
        own = self._own_headers()
        left = max(deadline - time.monotonic(), 0.001)
        try:
            with self._http.stream(
                method,
                self._settings.url or "",
                json=message,
                headers={**own, **self._session, **headers},
                timeout=httpx2.Timeout(left, connect=min(left, self._settings.connect_timeout)),
            ) as response:
                assert isinstance(response.stream, httpx2.SyncByteStream)
                response.stream = _Bounded(response.stream, deadline)
                yield response
        except _NEVER_SENT as error:
            raise Unsent(f"it could not be reached ({type(error).__name__})") from error
        except httpx2.TimeoutException as error:
            raise TimedOut from error
        except httpx2.HTTPError as error:
            raise Unanswered(f"the connection broke ({type(error).__name__})") from error

    def _own_headers(self) -> dict[str, str]:
        """The host's headers.

        If its function fails, nothing was sent, so no outcome is in doubt.
        """
        given = self._settings.headers
        try:
            own = {**(given() if callable(given) else given)}
            httpx2.Headers(own)  # Raises for a value that is not text.
        except Exception as error:
            raise Unsent(f"its `headers` function failed ({type(error).__name__})") from error
        return own

    def _refusal(self, response: httpx2.Response) -> Json:
        """The response's JSON-RPC error. Its id may be null, if the server did not get that far."""
        reason = f"it answered HTTP {response.status_code}"
        if response.is_server_error:
            raise Unanswered(reason)
        # A forgotten session is a 404 by the specification, and a 400 in many servers.
        may_be_forgotten = response.status_code in (400, 404)
        with contextlib.suppress(Unanswered):
            match answer := _parse(response.read()):
                case {"jsonrpc": _, "error": {"code": code}}:
                    reached_tool = code in (INVALID_PARAMS, INTERNAL_ERROR)
                    if reached_tool or not (self._session and may_be_forgotten):
                        return answer
        raise Unsent(reason) if may_be_forgotten else Refused(reason)

    def _follow(
        self, response: httpx2.Response, request_id: int, deadline: float, headers: dict[str, str]
    ) -> Json:
        """Read events up to the answer. A server may close the stream and have us come back."""
        last_id, pause = "", 1.0
        with contextlib.ExitStack() as resumed:
            while True:
                for event in _events(response):
                    last_id = event.id or last_id
                    pause = pause if event.retry is None else event.retry / 1000
                    is_message = event.event == "message" and event.data.strip()
                    message = _parse(event.data) if is_message else {}
                    if "method" in message:
                        self._answer(message, deadline, headers)
                    elif message.get("id") == request_id or "error" in message:
                        return message
                if not last_id or time.monotonic() + pause > deadline:
                    raise Unanswered("it closed the stream before it answered")
                resumed.close()
                time.sleep(max(pause, 0.05))
                try:
                    resume = headers | {"Last-Event-ID": last_id}
                    response = resumed.enter_context(self._open("GET", deadline, resume))
                # Only the GET was unsent: the original request did reach the server.
                except Unsent as error:
                    raise Unanswered("it went away before it answered") from error

    def _answer(self, message: Json, deadline: float, headers: dict[str, str]) -> None:
        if answer := self._serve(message):
            with contextlib.suppress(McpError):
                self.send(answer, deadline, headers)


def _check_redirect(response: httpx2.Response) -> None:
    """Follow only a redirect that keeps the method and origin: the headers hold credentials."""
    if not response.has_redirect_location:
        return
    here, status = response.url, response.status_code
    there = here.join(response.headers["Location"])
    origins = {(url.scheme, url.userinfo, url.netloc) for url in (here, there)}
    if status not in (307, 308) or len(origins) > 1:
        shown = there.copy_with(userinfo=b"", query=None, fragment=None)
        raise Refused(f"it answered HTTP {status}: it has moved to {shown}")


def _events(response: httpx2.Response) -> Iterator[httpx2.ServerSentEvent]:
    """A stream that breaks can be resumed like one that ends."""
    with contextlib.suppress(httpx2.NetworkError, httpx2.RemoteProtocolError):
        yield from httpx2.EventSource(response, MAX_MESSAGE_BYTES)


class _Bounded(httpx2.SyncByteStream):
    """Ends a body that is too long, or that outlives its deadline by trickling keep-alives."""

    def __init__(self, stream: httpx2.SyncByteStream, deadline: float) -> None:
        self._stream = stream
        self._deadline = deadline

    def __iter__(self) -> Iterator[bytes]:
        size = 0
        for chunk in self._stream:
            size += len(chunk)
            if size > MAX_MESSAGE_BYTES:
                raise Unanswered(f"its answer is over {MAX_MESSAGE_BYTES >> 20} MiB")
            yield chunk
            if time.monotonic() > self._deadline:
                raise TimedOut

    def close(self) -> None:
        self._stream.close()


def _parse(text: str | bytes) -> Json:
    with contextlib.suppress(ValueError):
        if isinstance(message := json.loads(text), dict):
            return message
    raise Unanswered("its answer is not JSON-RPC")
